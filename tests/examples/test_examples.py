"""The examples, and the benchmark's arithmetic. The MiniLM tests download the model."""

import nbclient
import nbformat
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

from examples import demo, gaussian_process, gradient_hooks, implicit_gradient, minilm, predator_prey
from tests.support import ROOT
from tests.support.downloads import downloaded
from tools.bench.minilm_references import numpy_encoder, onnx_encoder
from tools.bench.report import speed_ups
from tools.bench.suites import builder

BATCHES = [["Hello.", minilm.QUERY], [*minilm.SENTENCES, ""]]


@pytest.fixture(scope="module")
def model():
    return downloaded(minilm.load_model)


@pytest.fixture(scope="module")
def tokenizer():
    return downloaded(minilm.load_tokenizer)


@pytest.fixture(scope="module")
def reference():
    return downloaded(onnx_encoder)


@pytest.mark.parametrize("build", [minilm.build_encoder, numpy_encoder])
def test_minilm_matches_onnx_runtime_at_each_batch_shape(build, model, tokenizer, reference):
    encoder = build(*model)
    for sentences in BATCHES:
        ids, mask = minilm.tokenize(tokenizer, sentences)
        assert not mask.all()
        vectors = encoder(ids, mask)
        assert vectors.shape == (len(sentences), 384) and vectors.dtype == np.float32
        np.testing.assert_allclose(vectors, reference(ids, mask), rtol=0, atol=1e-4, equal_nan=False)


def test_minilm_ranks_the_related_sentences_first(capsys, model, tokenizer):
    minilm.main([])
    query, best, second, *others = capsys.readouterr().out.splitlines()
    assert query == minilm.QUERY and "dough" in best and "cake" in second and len(others) == 2


def test_long_sentences_are_cut_to_the_models_limit(tokenizer):
    ids, mask = minilm.tokenize(tokenizer, ["word " * 600, "word"])
    assert ids.shape == (2, minilm.MAX_TOKENS)
    assert mask.sum(axis=1).tolist() == [minilm.MAX_TOKENS, 3]


def test_the_demo_checks_and_reports_each_program(capsys):
    demo.main(100)
    rows = capsys.readouterr().out.splitlines()[3:]
    assert len(rows) == 4 and all(row.endswith("x") for row in rows)


def test_the_notebook_runs_in_a_kernel():
    notebook = nbformat.read(ROOT / "examples/cannonball.ipynb", as_version=4)
    is_best = "with megaops.disabled(): print(distance(best - 0.01) < distance(best) > distance(best + 0.01))"
    notebook.cells.append(nbformat.v4.new_code_cell(is_best))
    nbclient.execute(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert outputs[-1].text == "True\n"


@pytest.mark.parametrize("case", builder.CASES.values(), ids=builder.CASES)
def test_benchmark_accepts_right_results_only(case):
    result = case.prepare("megaops2")()
    case.check(result)
    with pytest.raises(AssertionError):
        case.check(result * 1.001)


def test_benchmark_compares_with_the_fastest_peer():
    seconds = {"numpy": 8, "onnxruntime": 6, "megaops2": 2, "megaops3": 1}
    results = {"both": {name: {"steady": s} for name, s in seconds.items()}, "peer": {"numpy": {"steady": 1}}}
    assert speed_ups(results, "megaops2") == {"both": 3}


def test_a_fit_through_a_root_finder():
    times, orbit = np.linspace(0.01, 0.99, 50), np.array([1.5, 0.4])
    observed = implicit_gradient.distances(orbit, times)
    np.testing.assert_allclose(implicit_gradient.fit(times, observed), orbit, atol=1e-6)


def test_clipped_gradients_ignore_outliers():
    x, y = gradient_hooks.noisy_line()
    np.testing.assert_allclose(gradient_hooks.fit(x, y, np.inf)[0], np.polyfit(x, y, 1))
    line, largest = gradient_hooks.fit(x, y, 0.5)
    np.testing.assert_allclose(line, [3, 1], atol=0.05)
    assert len(largest) == 100 and largest[0] == y.max()


def test_the_fit_of_predators_and_prey_is_that_of_scipys_solver(tmp_path):
    def residuals(logs):
        a, b, c, d, *start = np.exp(logs)
        found = solve_ivp(
            lambda _, y: [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]],
            (0, 20),
            start,
            "DOP853",
            np.arange(21),
            rtol=1e-11,
            atol=1e-11,
        )
        return np.log(found.y.T / predator_prey.PELTS).ravel()

    expected = np.exp(least_squares(residuals, np.log(predator_prey.GUESS), "3-point").x)
    np.testing.assert_allclose(predator_prey.fit(predator_prey.PELTS), expected, rtol=1e-4)
    predator_prey.main([str(picture := tmp_path / "fit.png")])
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_gaussian_process_is_at_a_maximum_of_scipys_likelihood_and_forecasts_well(tmp_path):
    times, levels = gaussian_process.measurements()
    seen = times < gaussian_process.FIRST_UNSEEN_YEAR

    def likelihood(parameters):
        covariance = gaussian_process.kernel(parameters, times[seen], times[seen])
        return multivariate_normal.logpdf(levels[seen] - levels[seen].mean(), cov=covariance)

    best = gaussian_process.fit(times[seen], levels[seen])
    assert max(likelihood(best * step) for step in 1 + np.vstack([np.eye(9), -np.eye(9)]) / 10) < likelihood(
        best
    )
    mean, deviation = gaussian_process.forecast(best, times[seen], levels[seen], times[~seen])
    assert np.all(abs(mean - levels[~seen]) < 4 * deviation) and deviation.max() < 2.5
    gaussian_process.main([str(picture := tmp_path / "forecast.png")])
    assert picture.read_bytes().startswith(b"\x89PNG")
