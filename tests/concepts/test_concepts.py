import numpy as np
import pytest
from numpy.testing import assert_allclose

import os2e
from os2e.concepts import select_concepts, statistics
from os2e.concepts.soft_codes import soft_codes

from samples import shared

RESPONSES = np.array([[0.8, 0.2, 0.0], [0.6, 0.2, 0.2], [0.4, 0.2, 0.4], [0.0, 0.6, 0.4]])
LABELS = np.array([0, 0, 0, 1])


def test_equations_1_to_5_on_a_case_worked_on_paper():
    likelihood = statistics.concept_given_event(RESPONSES, LABELS)
    prior = statistics.event_prior(LABELS)
    posterior = statistics.event_given_concept(likelihood, prior)
    assert_allclose(likelihood, [[0.6, 0.2, 0.2], [0.0, 0.6, 0.4]])
    assert_allclose(prior, [0.75, 0.25])
    assert_allclose(statistics.concept_prior(likelihood, prior), [0.45, 0.30, 0.25])
    assert_allclose(posterior, [[1, 0], [0.5, 0.5], [0.6, 0.4]])
    assert_allclose(statistics.event_entropy(posterior), [0, 1, 0.970951], atol=1e-6)


def test_a_concept_that_never_responds_is_the_least_telling():
    posterior = statistics.event_given_concept(np.array([[1.0, 0], [1, 0]]), np.array([0.9, 0.1]))
    assert_allclose(posterior, [[0.9, 0.1], [0.5, 0.5]])


def test_diversity_passes_over_a_twin():
    # Entropies 0, 0.081 and 0.141. Similarity to the first pick adds 0.495 and 0.01.
    posterior = [[1, 0], [0.99, 0.01], [0.02, 0.98]]
    assert select_concepts(posterior, 3, diversity=0).tolist() == [0, 1, 2]
    assert os2e.concepts.select_concepts(posterior, 3).tolist() == [0, 2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_selection_equals_algorithm_1_spelt_out(seed):
    posterior = np.random.default_rng(seed).dirichlet(np.full(4, 0.4), size=25)
    picked = []

    def cost(concept):
        p = posterior[concept]
        similarity = np.mean([p @ posterior[other] for other in picked]) if picked else 0
        return -(p * np.log2(p)).sum() + 3 * similarity

    while len(picked) < 12:
        picked.append(min(set(range(25)) - set(picked), key=cost))
    assert select_concepts(posterior, 12, diversity=3).tolist() == picked


def test_selection_agrees_with_the_authors():
    authors = np.load(shared("paper-selection") / "objects.npz")
    ours, theirs = select_concepts(authors["p_event_given_concept"], 300), authors["authors_order"]
    assert ours[0] == 347  # bison
    assert ours[:14].tolist() == theirs[:14].tolist()
    assert set(ours[:30]) == set(theirs[:30])


@pytest.mark.parametrize(
    ("posterior", "k"), [([[0.5, 0.5]], 2), ([0.5, 0.5], 1), ([[2, 1]], 1), ([[np.nan, 1]], 1)]
)
def test_selection_refuses_what_is_not_a_table_of_distributions(posterior, k):
    with pytest.raises(ValueError, match="concepts"):
        select_concepts(posterior, k)


def test_soft_codes_are_renormalised_and_fade_where_there_is_no_mass():
    responses = np.array([[0.1, 0.6, 0.3], [1e-4, 1 - 2e-4, 1e-4], [0, 1, 0]])
    codes = soft_codes(responses, np.array([2, 0]))
    assert_allclose(codes, [[0.75, 0.25], [0.01, 0.01], [0, 0]])
    assert_allclose(soft_codes(responses, np.arange(3)), responses)
