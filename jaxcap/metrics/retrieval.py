"""Recall and median rank, as in Karpathy and Fei-Fei (2015)."""

import numpy as np
from jaxtyping import Float, Int


def retrieval_scores(
    scores: Float[np.ndarray, "images sentences"], owners: Int[np.ndarray, " sentences"]
) -> dict[str, float]:
    """`owners` gives each sentence's image. An image ranks by its best caption, and a tie counts against."""
    true = scores[owners, np.arange(len(owners))]
    ranks = {
        "image_to_sentence": np.array(
            [1 + (row[owners != i] >= true[owners == i].max()).sum() for i, row in enumerate(scores)]
        ),
        "sentence_to_image": (scores >= true).sum(0),
    }
    found: dict[str, float] = {}
    for way, own in ranks.items():
        found |= {f"{way}/recall{top}": 100 * float((own <= top).mean()) for top in (1, 5, 10)}
        found[f"{way}/median_rank"] = float(np.median(own))
    return found | {"recall": float(np.mean([value for key, value in found.items() if "recall" in key]))}
