from detaug.detection.evaluation.mistakes import outcomes
from tests.detection.evaluation.scenes import make_detections, make_split

A, B, C = (0, 0, 40, 40), (100, 100, 200, 200), (300, 300, 340, 340)
CAT, DOG = 0, 1


def test_each_object_and_false_alarm_is_counted_once():
    split = make_split([[(CAT, A)], [(CAT, A), (DOG, B), (DOG, C, "difficult")], [(DOG, A)]])
    rows = [
        (0, DOG, A, 0.9),  # more confident than the right answer, which still claims the object
        (0, CAT, A, 0.6),
        (1, CAT, B, 0.8),
        (1, CAT, A, 0.2),  # under the threshold
        (1, DOG, C, 0.9),
        (2, DOG, A, 0.5),
    ]
    result = outcomes(split, make_detections(rows), threshold=0.5)
    assert result.confusion([CAT, DOG]).tolist() == [[1, 0, 1], [1, 1, 0], [0, 1, 0]]
    assert result.confusion([DOG]).tolist() == [[1, 0], [1, 0]]
    counts = {kind: rows.sum() for kind, rows in result.kinds().items()}
    assert counts == {"found": 2, "missed": 1, "wrong class": 1, "false alarm": 1}
    places = {kind: tuple(result.boxes[rows][0]) for kind, rows in result.kinds().items()}
    assert (places["wrong class"], places["false alarm"]) == (B, A)
    assert result.worst_images(5) == [1, 0]


def test_without_detections_everything_is_missed():
    result = outcomes(make_split([[], [(DOG, A)]]), make_detections([]), threshold=0.5)
    assert result.confusion([CAT, DOG]).tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert result.worst_images(5) == [1]
