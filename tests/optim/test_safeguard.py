import torch

from deepinv_dgec.optim.gec import Message
from deepinv_dgec.optim.safeguard import Safeguard


def watch(gaps, errors=None, reset_before=None, noise=0.0):
    """Feed an image of energy 100 some gaps. Returns its health in each iteration, and the best iteration."""

    def marked(n):
        return torch.full((1, 1, 10, 10), n, dtype=torch.complex64)

    first = Message(marked(-1), torch.ones(1, 1, 1))
    guard, health = Safeguard.start(first, marked(-1), torch.tensor([noise])), []
    for n, (gap, error) in enumerate(
        zip(gaps, errors or [0.1] * len(gaps), strict=True)
    ):
        guard = guard.reset(torch.tensor([n == reset_before]))
        message = Message(marked(n), torch.ones(1, 1, 1))
        healthy, guard = guard.check(
            n, message, marked(n), *torch.tensor([[gap], [error]])
        )
        health.append(bool(healthy))
    assert torch.equal(guard.image, guard.message.mean)
    return health, int(guard.image.real.mean())


def test_a_growing_gap_is_divergence_and_the_least_is_kept():
    assert watch([9, 1, 0.2, 0.5, 1.3]) == ([True] * 4 + [False], 2)


def test_a_gap_far_below_the_error_may_grow():
    assert all(watch([9, 1e-3, 0.1], [1, 1, 1])[0])


def test_a_gap_that_stays_large_is_divergence():
    assert watch([20.0] * 5) == ([True] * 4 + [False], 0)


def test_a_large_gap_is_no_divergence_where_more_is_uncertain():
    assert watch([20.0] * 6, [40.0] * 6) == ([True] * 6, 5)
    assert all(watch([9, 1, 20, 20, 20, 20], noise=30.0)[0])


def test_an_error_that_grows_with_the_gap_does_not_excuse_it():
    assert watch([20.0] * 5, [1, 10, 40, 40, 40])[0] == [True] * 4 + [False]


def test_no_uncertainty_excuses_a_gap_beyond_the_image():
    assert not watch([9, 9, 150], [1e3] * 3, noise=1e3)[0][-1]


def test_a_gap_may_jump_when_the_noise_model_has_changed():
    assert all(watch([9, 0.2, 2], reset_before=2)[0])


def test_an_iterate_whose_predicted_error_has_grown_is_not_the_best():
    assert watch([9, 1, 0.5], [0.1, 0.1, 0.2]) == ([True] * 3, 1)


def test_nan_is_divergence():
    assert watch([torch.nan]) == ([False], -1)
    assert watch([9, 1], [0.1, torch.nan]) == ([True, False], 0)
