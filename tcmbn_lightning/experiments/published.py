"""The figures that Shou et al. (AAAI 2023) give, and the configs of the models that they compare."""

# Each model's config, the slowest first. TCMBN's settings are those of the data's own config.
MODELS = {
    "TCMBN": None,
    "TCMBN, tuned": "tcmbn_tuned",
    "RNN-CMBN": "rnn_cmbn",
    "GRU-ATTN": "gru_attn",
    "GRU-LNM": "gru_lnm",
    "GRU-RMTPP": "gru_rmtpp",
    "GRU-CP": "gru_cp",
    "Transformer-LG": "transformer_lg",
    "TCMBNPlus": "tcmbn_plus",
    "Personal frequency": "personal_frequency",
    "Global frequency": "global_frequency",
}
SEE_NEXT_TIME = "GRU-CP", "GRU-RMTPP", "GRU-LNM", "GRU-ATTN"
PAPERS_MODELS = *SEE_NEXT_TIME, "Transformer-LG", "RNN-CMBN", "TCMBN"
SETS = {"synthea": "Synthea", "dunnhumby": "Dunnhumby", "mimic3": "MIMIC-III", "defi": "Defi", "pm": "PM", "hm": "HM"}

# Tables 2 to 4: by set and score, in the order of PAPERS_MODELS. The numbered scores are single labels' AUCs.
SCORES = {
    "synthea": {
        "auc": (0.841, 0.805, 0.834, 0.707, 0.619, 0.679, 0.852),
        "f1": (0.419, 0.367, 0.408, 0.293, 0.227, 0.212, 0.456),
        "hamming": (0.014, 0.012, 0.015, 0.022, 0.012, 0.042, 0.014),
    },
    "dunnhumby": {
        "auc": (0.654, 0.620, 0.636, 0.620, 0.552, 0.697, 0.691),
        "f1": (0.592, 0.558, 0.568, 0.563, 0.555, 0.599, 0.598),
        "hamming": (0.127, 0.619, 0.155, 0.162, 0.881, 0.123, 0.122),
    },
    "mimic3": {
        "auc": (0.679, 0.677, 0.678, 0.577, 0.566, 0.635, 0.752),
        "f1": (0.288, 0.273, 0.279, 0.241, 0.240, 0.270, 0.354),
        "hamming": (0.078, 0.051, 0.090, 0.135, 0.384, 0.080, 0.058),
    },
    "defi": {
        "auc": (0.776, 0.767, 0.734, 0.655, 0.585, 0.502, 0.771),
        "f1": (0.462, 0.449, 0.417, 0.363, 0.324, 0.276, 0.469),
        "hamming": (0.071, 0.069, 0.072, 0.105, 0.411, 0.469, 0.073),
    },
    "pm": {
        "auc": (0.751, 0.733, 0.724, 0.669, 0.568, 0.752, 0.764),
        "f1": (0.676, 0.651, 0.662, 0.639, 0.620, 0.677, 0.686),
        "hamming": (0.345, 0.416, 0.409, 0.467, 0.561, 0.342, 0.337),
        "0": (0.771, 0.774, 0.780, 0.769, 0.580, 0.775, 0.783),
        "1": (0.778, 0.780, 0.786, 0.777, 0.581, 0.778, 0.791),
        "2": (0.728, 0.691, 0.636, 0.584, 0.560, 0.733, 0.738),
        "3": (0.732, 0.678, 0.682, 0.574, 0.554, 0.728, 0.747),
        "4": (0.724, 0.704, 0.685, 0.552, 0.551, 0.722, 0.740),
    },
    "hm": {
        "auc": (0.754, 0.751, 0.755, 0.650, 0.585, 0.755, 0.765),
        "f1": (0.675, 0.665, 0.675, 0.640, 0.619, 0.679, 0.683),
        "hamming": (0.345, 0.378, 0.338, 0.506, 0.563, 0.342, 0.336),
        "0": (0.786, 0.790, 0.791, 0.793, 0.602, 0.783, 0.799),
        "1": (0.781, 0.784, 0.786, 0.781, 0.598, 0.780, 0.790),
        "2": (0.722, 0.714, 0.720, 0.520, 0.571, 0.730, 0.735),
        "3": (0.729, 0.713, 0.729, 0.531, 0.570, 0.730, 0.741),
        "4": (0.725, 0.719, 0.720, 0.524, 0.569, 0.729, 0.734),
    },
}
# Table 5: TCMBN without background knowledge.
WITHOUT_KNOWLEDGE = {
    "pm": {"auc": 0.764, "f1": 0.684, "hamming": 0.344},
    "hm": {"auc": 0.765, "f1": 0.682, "hamming": 0.332},
    "defi": {"auc": 0.767, "f1": 0.464, "hamming": 0.071},
}


def published(data: str, model: str) -> dict[str, float]:
    if model not in PAPERS_MODELS:
        return {}
    return {score: figures[PAPERS_MODELS.index(model)] for score, figures in SCORES[data].items()}
