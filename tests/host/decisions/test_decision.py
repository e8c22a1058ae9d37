import numpy as np

from drivewatch.host.decisions.argmax import ArgmaxSettings


def test_each_head_has_its_own_winner():
    classes, uncertain = ArgmaxSettings().design([2, 3], 0.5).apply(np.int8([[-128, 127, 1, 0, -5]]))
    assert classes.tolist() == [[1, 0]]
    assert not uncertain.any()


def test_a_tie_in_any_head_is_uncertain():
    _, uncertain = ArgmaxSettings().design([2, 3], 0.5).apply(np.int8([[0, 9, 4, 4, 0], [0, 9, 4, 0, 0]]))
    assert uncertain.tolist() == [True, False]


def test_the_margin_is_in_real_logits():
    _, uncertain = ArgmaxSettings(margin=1).design([2], 0.25).apply(np.int8([[0, 4], [0, 5]]))
    assert uncertain.tolist() == [True, False]


def test_a_winner_need_not_lead_its_own_ambiguous_group():
    rule = ArgmaxSettings(margin=1).design([2, 3], 0.25, groups=[0, 1, 0, 1, 1])
    classes, uncertain = rule.apply(np.int8([[0, 9, 0, 9, 9], [0, 9, 8, 9, 0], [9, 9, 0, 0, 9]]))
    assert classes[0].tolist() == [1, 1]
    assert uncertain.tolist() == [False, True, True]


def test_a_winner_must_lead_the_decoys_class_which_is_never_a_verdict():
    rule = ArgmaxSettings(margin=1, decoys=True).design([3], 0.25, groups=[0, 1, 1])
    classes, uncertain = rule.apply(np.int8([[0, 9, 9, 4], [0, 9, 0, 5], [0, 0, 0, 99]]))
    assert uncertain.tolist() == [False, True, True]
    assert classes[0, 0] == 1 and classes.max() < 3
