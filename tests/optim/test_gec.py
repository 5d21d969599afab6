import deepinv
import pytest
import torch

from deepinv_dgec.optim.gec import Estimate, Message, damp, gec_round, onsager


class Groups:
    """Any partition of a vector, given by a label per entry."""

    def __init__(self, labels):
        self.labels = labels

    def mean(self, values):
        return torch.stack(
            [values[self.labels == b].mean() for b in self.labels.unique()]
        )

    def expand(self, values):
        return values[self.labels]


def gaussian_stage(precision, shift, partition):
    """The exact stage of the factor exp(-c'Pc/2 + c'shift)."""

    def stage(message):
        gamma = partition.expand(1 / message.variance)
        covariance = torch.linalg.inv(precision + gamma.diag())
        alpha = partition.mean(covariance.diag() * gamma)
        return Estimate(covariance @ (shift + gamma * message.mean), alpha)

    return stage


@pytest.fixture
def randn():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize("n_subbands", [1, 3])
def test_gaussian_prior_gives_the_posterior_mean(randn, n_subbands):
    partition = Groups(torch.arange(24) % n_subbands)
    A, y, root, prior_mean = randn(15, 24), randn(15), randn(24, 60), randn(24)
    prior = root @ root.T / 60
    likelihood = gaussian_stage(4 * A.T @ A, 4 * A.T @ y, partition)
    denoiser = gaussian_stage(prior, prior @ prior_mean, partition)

    message = Message(0 * prior_mean, torch.ones(n_subbands, dtype=torch.float64))
    for _ in range(80):
        result = gec_round(message, likelihood, denoiser, partition)
        message = damp(
            message, result.proposal, torch.full_like(message.variance, 0.7), partition
        )

    expected = torch.linalg.solve(4 * A.T @ A + prior, 4 * A.T @ y + prior @ prior_mean)
    torch.testing.assert_close(result.first.mean, expected)
    torch.testing.assert_close(result.second.mean, expected)


@pytest.mark.parametrize("iterations", [1, 2, 7])
def test_frozen_equal_precisions_give_peaceman_rachford(randn, iterations):
    x = randn(1, 2, 6, 6).float()
    physics = deepinv.physics.MRI((randn(6, 6) > 0).float())
    y, start, prior = physics.A(x), randn(1, 2, 6, 6).float(), deepinv.optim.L1Prior()
    # Relaxation 2 turns Douglas-Rachford into Peaceman-Rachford.
    splitting = deepinv.optim.DRS(
        data_fidelity=deepinv.optim.L2(),
        prior=prior,
        stepsize=0.7,
        lambda_reg=0.2,
        beta=2.0,
        max_iter=iterations,
    )
    X, _ = splitting.fixed_point(y, physics, init=(start, start))

    partition, half = (
        Groups(torch.zeros(x.shape, dtype=torch.long)),
        torch.tensor([0.5]),
    )
    message = Message(start, torch.tensor([0.7]))
    for _ in range(iterations):
        result = gec_round(
            message,
            lambda m: Estimate(physics.prox_l2(m.mean, y, float(m.variance)), half),
            lambda m: Estimate(prior.prox(m.mean, gamma=0.2 * float(m.variance)), half),
            partition,
        )
        message = result.proposal
    torch.testing.assert_close(result.second.mean, X["est"][0])
    torch.testing.assert_close(message.mean, X["est"][1])


def test_all_variance_rules_agree_for_a_wiener_filter(randn):
    n, partition = 200000, Groups(torch.zeros(200000, dtype=torch.long))
    truth, noise = 3**0.5 * randn(n), randn(n)
    message = Message(truth + noise, torch.ones(1, dtype=torch.float64))
    mean, alpha = 0.75 * message.mean, 0.75 * message.variance
    estimates = [
        Estimate(mean, alpha),
        Estimate(mean, alpha, error=torch.full_like(mean, 0.75)),
        Estimate(mean, alpha, twin=(noise, mean - truth)),
    ]
    for estimate in estimates:
        assert float(onsager(message, estimate, partition).variance) == pytest.approx(
            3, rel=0.02
        )
