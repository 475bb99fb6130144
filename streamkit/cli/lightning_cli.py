"""`LightningCLI`, set up for this project's models and pipeline."""

from collections.abc import Sequence
from typing import Any

from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from streamkit.cli.help import print_help
from streamkit.cli.parsing import parse
from streamkit.errors import UserError
from streamkit.runs.pipeline import Pipeline
from streamkit.runs.task import StreamData, StreamModel
from streamkit.runs.trainers import TRAINER_DEFAULTS, quiet_lightning

Options = dict[str, dict[str, Any]]


class StreamCLI(LightningCLI):
    """Builds the model, the data and their pipeline from a command line.

    Args:
        options: the command's own, as `add_argument` takes them.
    """

    model: StreamModel
    datamodule: StreamData

    def __init__(self, command: str, arguments: Sequence[str], options: Options | None = None) -> None:
        self.command, self._options = command, options or {}
        quiet_lightning()
        super().__init__(
            StreamModel,
            StreamData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": f"lightning {command}", "exit_on_error": False},
            args=list(arguments),
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None)
        parser.add_argument("--report", type=bool, default=True)
        parser.add_argument("--final", type=bool, default=True)
        for name, settings in self._options.items():
            parser.add_argument(f"--{name}", **settings)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if {"-h", "--help"} & set(args):
            print_help(self.command, self._options, args)
            parser.exit()
        self.config, self._checkpoint, self._notes = parse(parser, args, needs_checkpoint=self.command != "fit")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            # jsonargparse wraps what a constructor raises.
            raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        # The data's own reading of its settings has absolute paths, so the saved config works from any folder.
        self.config.data.init_args.update(Namespace(**self.datamodule.hparams))
        config = self.parser.dump(self.config, skip_unset=False)
        self.pipeline = Pipeline(self.command, self.model, self.datamodule, vars(self.config_init.trainer), config)
        return self.pipeline.trainer

    def take_checkpoint(self) -> dict[str, Any]:
        """The one given, or {}. Lightning loads its own copy, so this one need not stay in memory for the run."""
        checkpoint, self._checkpoint = self._checkpoint, None
        return checkpoint or {}

    def start(self) -> Pipeline:
        self.pipeline.start(self.config.ckpt_path, self.take_checkpoint(), self._notes)
        return self.pipeline
