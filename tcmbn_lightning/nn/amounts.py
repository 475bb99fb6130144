"""How much of a label is taken where it comes."""

import torch
from torch import Tensor, nn

from tcmbn_lightning.features.amounts import AMOUNT_FEATURES
from tcmbn_lightning.features.batch import Sparse, spread
from tcmbn_lightning.nn.counting import PAIR_WIDTH, Encoded

# Of the logarithm of an amount over its label's mean.
FURTHEST = 14
# Before any training, that logarithm is the pair's own, in these parts.
FIRST_GUESS = {"mean_amount": 0.6, "late_amount": 0.3}
# And the entity's mean, for a label that is new to it and for one that is not.
OF_ENTITY = 0.7, 0.3


class AmountHead(nn.Module):
    """It learns by Poisson's deviance, whose best answer is the mean, so that sums come out right.

    It reads the encoder and does not train it, since a few huge amounts would upset the labels.
    """

    means: Tensor

    def __init__(self, means: list[float], rows: int, context_width: int, pair_features: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor(means), persistent=False)
        self.from_context, self.from_pairs = (
            nn.Linear(context_width, 2),
            nn.Linear(PAIR_WIDTH + pair_features, 1, bias=False),
        )
        self.label_amounts = nn.Parameter(torch.zeros(2, rows))
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.zero_()
            for name, part in FIRST_GUESS.items():
                self.from_pairs.weight[0, AMOUNT_FEATURES.index(name) - len(AMOUNT_FEATURES)] = part
            self.from_context.weight[:, AMOUNT_FEATURES.index("mean_amount") - len(AMOUNT_FEATURES)] = torch.tensor(
                OF_ENTITY
            )

    def forward(self, history: Encoded) -> Tensor:
        """[examples, labels]: the mean amount in one event that holds the label."""
        examples, labels = history.tilts.shape
        every = torch.arange(examples * labels, device=self.means.device)
        return self._logs(history, every).exp().view(examples, labels) * spread(self.means, history.columns)

    def loss(self, history: Encoded, counts: Sparse, sums: Tensor) -> Tensor:
        logs = self._logs(history, cells := counts.rows * counts.shape[1] + counts.labels)
        ratios = (sums / self.means[self._labels(history, cells)]).nan_to_num()
        # Less the least that it could be, which keeps the training loss readable.
        best = ratios - ratios.xlogy(ratios / counts.values.clamp(min=1))
        return (counts.values * logs.exp() - ratios * logs - best).sum()

    def _logs(self, history: Encoded, cells: Tensor) -> Tensor:
        assert history.pairs
        seen, hidden, features = history.pairs
        places = cells.new_full([history.tilts.numel()], len(seen)).index_copy_(
            0, seen, torch.arange(len(seen), device=seen.device)
        )[cells]
        of_hidden, of_features = self.from_pairs.weight[0].split([PAIR_WIDTH, features.shape[1]])
        own = torch.cat([hidden.detach() @ of_hidden + features @ of_features, of_hidden.new_zeros(1)])
        is_seen, rows, owned = (places < len(seen)).long(), cells // history.tilts.shape[1], self.label_amounts.shape[1]
        shared = self.from_context(history.context.detach()).flatten().index_select(0, 2 * rows + is_seen)
        of_labels = self.label_amounts.flatten().index_select(
            0, is_seen * owned + self._labels(history, cells).clamp(max=owned - 1)
        )
        return (own.index_select(0, places) + shared + of_labels).clamp(-FURTHEST, FURTHEST)

    def _labels(self, history: Encoded, cells: Tensor) -> Tensor:
        columns = history.columns
        return columns.joined(columns.shared, columns.labels).flatten()[cells] if columns else cells % len(self.means)
