"""Each search and score against a slow, plain statement of the same thing."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

from duomic.recognition import search
from duomic.recognition.barker import fragment_decoder, fragments, missing_data, viterbi_training
from duomic.recognition.model import CHANNELS, PAUSE, Mixtures, allocate_states
from rigs.speech import parse

LEXICON = allocate_states({"a": 2, "b": 1, "c": 2})
GRAMMAR = parse("a [b] | c (a | b)", LEXICON)
GRAPH = search.build(GRAMMAR.arcs, LEXICON)
STATES = 6


def mixtures(rng, components=2, states=STATES):
    shape = (2 * CHANNELS, components, states)
    means, deviations = rng.uniform(0.2, 0.7, shape), rng.uniform(0.1, 0.3, shape)
    weights = np.log(rng.dirichlet(np.ones(components), states).T)
    return Mixtures(*(np.ascontiguousarray(a, np.float32) for a in (means, deviations, weights)))


def frames(rng, count):
    return rng.uniform(0.2, 0.8, (count, 2 * CHANNELS)).astype(np.float32)


def cell_terms(model, x):
    """Density, and probability below, for (frames, channels, components, states)."""
    y, normal = x[:, :CHANNELS, None, None], norm(model.means[:CHANNELS], model.deviations[:CHANNELS])
    return y, normal.pdf(y), normal.cdf(y), normal.cdf(0)


@pytest.mark.parametrize("seed", range(5))
def test_viterbi_finds_the_best_of_all_paths(seed):
    emissions = np.random.default_rng(seed).normal(size=(7, STATES))
    tried = []
    for sentence in ("a", "ab", "ca", "cb"):
        for pauses in product(([], [PAUSE]), repeat=len(sentence) + 1):
            run = pauses[0] + [
                s for w, p in zip(sentence, pauses[1:], strict=True) for s in [*LEXICON[w], *p]
            ]
            for cuts in combinations(range(1, len(emissions)), len(run) - 1):
                states = np.repeat(run, [b - a for a, b in pairwise([0, *cuts, len(emissions)])])
                tried.append((emissions[np.arange(len(emissions)), states].sum(), sentence, states.tolist()))
    score, sentence, states = max(tried)
    path = search.viterbi(GRAPH, emissions)
    assert path.score == pytest.approx(score, abs=1e-4)
    assert path.states.tolist() == states
    assert "".join(word for word, _, _ in path.words(GRAMMAR.arcs)) == sentence


def test_too_few_frames_give_no_path():
    assert search.viterbi(GRAPH, np.zeros((1, STATES))) is None


@pytest.mark.parametrize(("hard", "headroom"), [(True, 0), (False, 0), (False, 0.2)])
def test_bounded_marginalisation_with_the_speech_prior(hard, headroom):
    rng = np.random.default_rng(0)
    model, x, mask = mixtures(rng), frames(rng, 4), rng.random((4, CHANNELS), np.float32)
    mask = mask.round() if hard else mask
    bounds = x + np.float32(headroom)
    _, density, _, negative = cell_terms(model, x)
    y, _, below, _ = cell_terms(model, bounds)
    w = mask[..., None, None]
    cells = w * density + (1 - w) * missing_data.ALPHA * (below - negative) / y + missing_data.OUTLIER
    got = missing_data.masked_emissions(
        missing_data.Gaussians.of(model), x, bounds, missing_data.Mask(mask, 0 * mask)
    )
    np.testing.assert_allclose(got, logsumexp(np.log(cells).sum(1) + model.log_weights, 1), atol=0.02)


def test_model_combination_sums_over_the_background():
    rng = np.random.default_rng(0)
    speech, other, x = mixtures(rng), mixtures(rng, 3, 1), frames(rng, 4)
    _, density, below = (term[:, :, None] for term in cell_terms(speech, x)[:3])
    _, other_density, other_below = (term[..., None] for term in cell_terms(other, x)[:3])
    cells = density * other_below + other_density * below + missing_data.OUTLIER
    joint = np.log(cells).sum(1) + speech.log_weights + other.log_weights[..., None]
    got = missing_data.combined_emissions(
        missing_data.Gaussians.of(speech), missing_data.Gaussians.of(other), x
    )
    np.testing.assert_allclose(got, logsumexp(joint, (1, 2)), atol=0.02)


@pytest.mark.parametrize("seed", range(12))
def test_fragment_decoding_equals_brute_force_over_all_labellings(seed):
    rng = np.random.default_rng(seed)
    model, x = missing_data.Gaussians.of(mixtures(rng)), frames(rng, 14)
    x[:, CHANNELS:] = rng.normal(0.45, 0.2, (len(x), CHANNELS))
    patches = np.full((len(x), CHANNELS), fragments.BACKGROUND)
    for patch in range(9):
        start = rng.integers(len(x) - 2)
        patches[start : start + rng.integers(3, 8), 5 * patch : 5 * patch + 5] = patch
    cells, spans, _ = fragments.assign_lanes(patches, np.ones(patches.shape), lanes=2 + seed % 5)
    found = fragments.Fragments(cells, rng.uniform(0.6, 1, cells.shape).astype(np.float32), spans, None)
    odds, bounds = rng.normal(size=len(spans)), x + np.float32(0.05 * (seed % 2))
    as_speech, as_background = (
        missing_data.Mask(speech, 0.5 * rng.random(cells.shape, np.float32))
        for speech in (found.reliability, 1 - found.reliability)
    )
    evidence = fragment_decoder.Evidence(found, as_speech, as_background, odds)

    def total(labels):
        emissions = missing_data.masked_emissions(model, x, bounds, evidence.mask(np.array(labels)))
        return search.viterbi(GRAPH, emissions).score + odds @ labels

    best = max(product((False, True), repeat=len(spans)), key=total)
    score, labels = fragment_decoder.decode(model, GRAPH, x, bounds, evidence)
    assert len(spans) >= 3
    assert tuple(labels) == best
    assert score == pytest.approx(total(best), abs=0.01)


def test_a_mixture_finds_its_clusters():
    rng = np.random.default_rng(0)
    x = np.concatenate((rng.normal(-3, 0.5, (600, 4)), rng.normal(2, 1, (1400, 4)))).astype(np.float32)
    model = viterbi_training.fit_mixture(x, 2, np.zeros(4, np.float32), rounds=20)
    order = np.argsort(model.means[0, :, 0])
    np.testing.assert_allclose(model.means[:, order, 0], [[-3, 2]] * 4, atol=0.1)
    np.testing.assert_allclose(np.exp(model.log_weights[order, 0]), [0.3, 0.7], atol=0.01)
