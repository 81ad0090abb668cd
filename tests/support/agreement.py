from tracklane.engines.boxes import iou


def assert_agree(found, reference, sure, least_iou, score_margin):
    """Whatever either is sure of, the other has too."""
    assert (reference.scores >= sure).any()
    for first, second in ((found, reference), (reference, found)):
        first = first[first.scores >= sure]
        overlap = iou(first.boxes, second.boxes) * (first.labels[:, None] == second.labels)
        assert (overlap.max(axis=1, initial=0) > least_iou).all(), overlap.max(axis=1)
        assert (abs(second.scores[overlap.argmax(axis=1)] - first.scores) < score_margin).all()
