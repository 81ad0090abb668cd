"""The building blocks that the detectors share: coders, anchors, matching, NMS, pooler, SVD and SVMs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from torch import nn
from torchvision.ops import batched_nms, box_iou, nms

from tests.support.patches import BLUE_BOX, HEIGHT, WIDTH, picture, red_box
from tracklane.engines.detector import Detector, scale
from tracklane.engines.manifest import Size
from tracklane.training.detectors.rcnn import fit_regressor
from tracklane.training.parts import anchors, coders, selection, svd
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.matching import IGNORED, NEGATIVE, Matcher, sample_matches
from tracklane.training.parts.roi_pooling import RoiPooler
from tracklane.training.parts.selective_search import SelectiveSearch
from tracklane.training.parts.svm import HardNegativeSvm
from tracklane.training.parts.yolo_grid import reorg

seeds = st.integers(0, 2**16)


def random_boxes(*shape, image_size=200, min_side=5, max_side=100):
    top_left = torch.rand(*shape, 2) * (image_size - min_side)
    bottom_right = top_left + min_side + torch.rand(*shape, 2) * (max_side - min_side)
    return torch.cat([top_left, bottom_right], -1).clamp(max=image_size)


@given(seeds)
def test_decoding_inverts_encoding_and_zeros_give_the_anchor(seed):
    torch.manual_seed(seed)
    boxes, priors = random_boxes(20).double(), random_boxes(20).double()
    stride = torch.tensor(16)
    for coder in (coders.UNWEIGHTED_CODER, coders.WEIGHTED_CODER):
        torch.testing.assert_close(coder.decode(coder.encode(boxes, priors), priors), boxes)
        torch.testing.assert_close(coder.decode(0 * priors, priors), priors)
    torch.testing.assert_close(
        coders.decode_in_cell(coders.encode_in_cell(boxes, priors, stride), priors, stride), boxes
    )


def test_deltas_by_hand():
    deltas = coders.WEIGHTED_CODER.encode(torch.tensor([10.0, 0, 30, 20]), torch.tensor([0.0, 0, 10, 40]))
    assert deltas.tolist() == pytest.approx([15, -2.5, 5 * np.log(2), -5 * np.log(2)])
    grown = coders.UNWEIGHTED_CODER.decode(torch.tensor([0, 0, 99.0, 0]), torch.tensor([-8.0, -8, 8, 8]))
    assert grown.tolist() == pytest.approx([-500, -8, 500, 8])


def test_anchors_are_ordered_by_row_column_and_shape():
    tiled = anchors.tile_anchors(anchors.anchor_shapes([8], [1, 4]), torch.zeros(1, 1, 2, 3), 10)
    assert tiled[:3].tolist() == [[1, 1, 9, 9], [-3, 3, 13, 7], [11, 1, 19, 9]]
    assert tiled[6].tolist() == [1, 11, 9, 19] and len(tiled) == 12


def test_k_means_finds_a_rare_small_shape():
    torch.manual_seed(0)
    true = torch.tensor([[10.0, 12], [30, 80], [120, 60]])
    shapes = true.repeat_interleave(torch.tensor([40, 700, 260]), 0) * (1 + 0.05 * torch.randn(1000, 2))
    torch.testing.assert_close(torch.tensor(anchors.k_means(shapes, 3)), true, rtol=0.03, atol=0)


def test_the_matchers_thresholds_and_ties():
    ious = torch.tensor([[0.8, 0.5, 0.2, 0.05, 0], [0, 0, 0.25, 0.25, 0], [0, 0, 0, 0, 0]])
    assert Matcher(0.7, 0.3).match_ious(ious).tolist() == [0, IGNORED, NEGATIVE, NEGATIVE, NEGATIVE]
    assert Matcher(0.7, 0.3, "ties").match_ious(ious).tolist() == [0, IGNORED, 1, 1, NEGATIVE]
    assert Matcher(0.5, 0.5, min_negative_iou=0.1).match_ious(ious).tolist() == [
        0,
        0,
        NEGATIVE,
        NEGATIVE,
        IGNORED,
    ]
    assert Matcher(0.5, 0.5, "bipartite", 0.1).match_ious(ious[:0]).tolist() == [NEGATIVE] * 5


@given(seeds)
def test_bipartite_matching_is_greedy_and_leaves_no_object_beside_a_free_box(seed):
    torch.manual_seed(seed)
    ious = box_iou(random_boxes(8), random_boxes(12))
    remaining, expected = ious.clone(), [NEGATIVE] * 12
    while remaining.any():
        row, column = divmod(int(remaining.argmax()), 12)
        expected[column] = row
        remaining[row] = 0
        remaining[:, column] = 0
    matches = Matcher(2, 2, "bipartite").match_ious(ious)
    assert matches.tolist() == expected
    assert all(n in matches or not ious[n, matches < 0].any() for n in range(8))


def test_what_lies_in_a_crowd_is_not_background():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [45, 45, 70, 70]])
    truth = GroundTruth(
        boxes[:1], torch.tensor([0]), torch.tensor([99, 99]), ignored=torch.tensor([[0.0, 0, 50, 50]])
    )
    assert Matcher(0.5, 0.5)(boxes, truth).tolist() == [0, IGNORED, NEGATIVE]


@pytest.mark.parametrize(("present", "drawn"), [(40, 8), (3, 3)])
def test_the_sampler_fills_up_with_negatives(present, drawn):
    matches = torch.tensor([0] * present + [IGNORED] * 20 + [NEGATIVE] * 50)
    positives, negatives = sample_matches(matches, 32, 0.25)
    assert matches[positives.unique()].tolist() == [0] * drawn
    assert matches[negatives.unique()].tolist() == [NEGATIVE] * (32 - drawn)


@given(seeds)
def test_cluster_nms_is_torchvisions(seed):
    torch.manual_seed(seed)
    boxes = random_boxes(2, 150, min_side=40)
    for each, kept in zip(boxes, selection.cluster_nms_mask(boxes, 0.7), strict=True):
        assert kept.nonzero()[:, 0].tolist() == nms(each, torch.linspace(1, 0, 150), 0.7).tolist()


def test_one_box_may_get_several_labels_and_nms_is_by_class(patch_model):
    torch.manual_seed(0)
    boxes, scores = random_boxes(1, 1500, min_side=40), torch.rand(1, 1500, 2)
    rows = selection.top_candidates(boxes, scores)[0]
    best = scores.flatten().topk(1000)
    assert rows.equal(torch.column_stack([boxes[0, best.indices // 2], best.values, best.indices % 2]))

    class FixedRunner:
        def run(self, _):
            return rows[None].numpy()

    found = Detector(patch_model.manifest, FixedRunner()).detect(
        [np.zeros((200, 200, 3), np.uint8)], Size(200, 200)
    )[0]
    rows = rows[rows[:, 4] >= patch_model.manifest.thresholds.weak]
    kept = batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], patch_model.manifest.thresholds.nms_iou)
    assert found.scores.tolist() == rows[kept, 4].tolist()


@pytest.mark.parametrize(
    "pooler", [RoiPooler([2], 0), RoiPooler([16], 0), RoiPooler([16], 1), RoiPooler([4, 8, 16, 32], 2, 48)]
)
def test_pooling_with_plain_operators_is_torchvisions(pooler):
    torch.manual_seed(0)
    maps = [torch.randn(2, 3, 192 // stride, 160 // stride) for stride in pooler.strides]
    regions = torch.minimum(
        random_boxes(2, 200, image_size=159, min_side=1, max_side=190), torch.tensor([160, 192] * 2)
    )
    regions[:, 0], regions[:, 1] = torch.tensor([0, 0, 160, 192]), torch.tensor([159, 190, 160, 192])
    torch.testing.assert_close(
        pooler.with_plain_operators(maps, regions), pooler(maps, regions), atol=1e-4, rtol=0
    )


def test_reorg_is_not_space_to_depth():
    values = torch.arange(64.0).reshape(1, 4, 4, 4)
    assert reorg(values).flatten()[:5].tolist() == [0, 2, 4, 6, 16] and reorg(values).shape == (1, 16, 2, 2)
    assert nn.functional.pixel_unshuffle(values, 2).flatten()[:4].tolist() == [0, 2, 8, 10]


def test_svd_changes_nothing_at_full_rank_and_keeps_the_strongest_directions():
    torch.manual_seed(0)
    layer, inputs = nn.Linear(50, 20), torch.randn(8, 50)
    torch.testing.assert_close(svd.factorise(layer, 20)(inputs), layer(inputs))
    first, second = svd.factorise(layer, 5)
    u, s, vt = torch.linalg.svd(layer.weight)
    torch.testing.assert_close(second.weight @ first.weight, u[:, :5] * s[:5] @ vt[:5])
    assert first.bias is None and first.weight.numel() + second.weight.numel() == 5 * (20 + 50)


def test_mining_gives_the_svm_of_all_negatives_from_few():
    torch.manual_seed(0)
    positives, negatives = 4 * torch.randn(300, 16) + 4, 4 * torch.randn(30_000, 16)
    mined = HardNegativeSvm(positives)
    for part in negatives.split(1000):
        mined.mine(part)
    mined.fit()
    whole = LinearSVC(loss="hinge", C=0.001, class_weight={1: 2}, intercept_scaling=10, max_iter=10**5)
    whole.fit(torch.cat([positives, negatives]), [1] * 300 + [-1] * 30_000)
    assert np.abs(mined.scores(positives).numpy() - whole.decision_function(positives)).max() < 0.25
    assert len(mined.negatives) < 1500


def test_the_regressor_is_the_authors_whitened_one():
    torch.manual_seed(0)
    pool5, deltas = torch.rand(200, 30).double(), (torch.randn(200, 4) @ torch.randn(4, 4) + 1).double()
    weight, bias = fit_regressor(pool5, deltas, 1000)
    scaled = 20 * pool5 / pool5.norm(dim=1).mean()
    features, centred = scaled - scaled.mean(0), deltas - deltas.mean(0)
    values, vectors = torch.linalg.eigh(centred.T @ centred / 200)
    whitening = vectors * (values + 0.001).rsqrt() @ vectors.T
    solved = torch.linalg.solve(
        features.T @ features + 1000 * torch.eye(30), features.T @ centred @ whitening
    )
    torch.testing.assert_close(
        pool5 @ weight.T + bias, features @ solved @ whitening.inverse() + deltas.mean(0)
    )


def test_selective_search_finds_the_patches_in_the_same_order_each_time():
    search, small = (
        SelectiveSearch(max_proposals=2000, width=128),
        scale(picture(0), Size(HEIGHT // 2, WIDTH // 2)),
    )
    proposals = search(small)
    assert box_iou(torch.tensor([red_box(0), BLUE_BOX]) / 2, proposals).amax(1).min() > 0.8
    assert all(search(small, cached=cached).equal(proposals) for cached in (False, True, True))
