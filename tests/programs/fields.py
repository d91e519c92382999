"""Functions as people write them, with no thought of a compiler.

Each `@program` builds a world of its own, and gives a function and its arguments.
"""

import dataclasses
import enum
import functools
import itertools
import logging
import math
import random
from collections import deque, namedtuple

import numpy as np
import pandas as pd
import scipy.fft
import scipy.linalg
import scipy.sparse.linalg
import xarray as xr
from scipy import integrate, interpolate, ndimage, optimize, signal, special, stats
from scipy.spatial import Delaunay, distance
from scipy.spatial.transform import Rotation

PROGRAMS = []
logger = logging.getLogger(__name__)


def program(make):
    PROGRAMS.append(make)
    return make


def data(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


# Filtering


class KalmanFilter:
    def __init__(self, dt):
        self.F = np.array([[1, dt], [0, 1]])
        self.H = np.array([[1.0, 0.0]])
        self.Q, self.R = np.eye(2) * 1e-2, np.array([[0.5]])
        self.x, self.P = np.zeros(2), np.eye(2)
        self.log_likelihoods = []

    def step(self, z):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q
        y = np.atleast_1d(z) - self.H @ self.x
        S = self.H @ self.P @ self.H.T + self.R
        K = scipy.linalg.solve(S, self.H @ self.P, assume_a="pos").T
        self.x += K @ y
        self.P = (np.eye(len(self.x)) - K @ self.H) @ self.P
        self.log_likelihoods.append(stats.multivariate_normal.logpdf(y, cov=S))
        return self.x.copy()


@program
def kalman_filter():
    return KalmanFilter.step, KalmanFilter(0.1), 1.3


@dataclasses.dataclass
class Particles:
    positions: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator


@program
def particle_filter():
    def update(p, measurement, noise=0.3):
        n = len(p.weights)
        p.positions += p.rng.normal(0, 0.1, size=n)
        p.weights *= stats.norm(p.positions, noise).pdf(measurement)
        p.weights /= p.weights.sum()
        offsets = (p.rng.random() + np.arange(n)) / n
        p.positions = p.positions[np.searchsorted(np.cumsum(p.weights), offsets)]
        p.weights.fill(1.0 / n)
        return float(np.average(p.positions, weights=p.weights))

    return update, Particles(data(200), np.ones(200) / 200, np.random.default_rng(1)), 0.4


@program
def streaming_bandpass():
    def process(block, state, fs=500.0):
        sos = signal.butter(4, [5 / (fs / 2), 40 / (fs / 2)], btype="band", output="sos")
        filtered, state["zi"] = signal.sosfilt(sos, block - block.mean(), zi=state["zi"])
        envelope = np.abs(signal.hilbert(filtered))
        return 20 * np.log10(envelope + 1e-12)

    return process, data(256), {"zi": np.zeros((4, 2))}


@program
def heart_rate():
    def beats_per_minute(ecg, fs):
        energy = np.convolve(np.gradient(ecg) ** 2, np.ones(5) / 5, mode="same")
        peaks, properties = signal.find_peaks(energy, height=energy.mean(), distance=int(0.05 * fs))
        intervals = np.diff(peaks) / fs
        return {
            "bpm": 60 / np.median(intervals),
            "beats": len(peaks),
            "top": properties["peak_heights"].max(),
        }

    return beats_per_minute, data(1000), 250


@functools.lru_cache
def mel_filters(bins, bands):
    edges = np.linspace(0, bins - 1, bands + 2)
    return np.array([np.interp(np.arange(bins), edges[i : i + 3], [0, 1, 0]) for i in range(bands)])


@program
def cepstrum():
    def mfcc(audio, size=64, hop=32):
        emphasised = np.append(audio[0], audio[1:] - 0.97 * audio[:-1])
        frames = np.lib.stride_tricks.sliding_window_view(emphasised, size)[::hop] * np.hamming(size)
        power = np.abs(np.fft.rfft(frames)) ** 2 / size
        return scipy.fft.dct(np.log(power @ mel_filters(size // 2 + 1, 10).T), norm="ortho")[:, 1:6]

    return mfcc, data(640)


# Robotics

Link = namedtuple("Link", "a alpha d")


@program
def forward_kinematics():
    def transform(link, theta):
        c, s, ca, sa = math.cos(theta), math.sin(theta), math.cos(link.alpha), math.sin(link.alpha)
        return np.array(
            [
                [c, -s * ca, s * sa, link.a * c],
                [s, c * ca, -c * sa, link.a * s],
                [0, sa, ca, link.d],
                [0, 0, 0, 1],
            ]
        )

    def pose(links, angles):
        T = functools.reduce(np.dot, (transform(link, q) for link, q in zip(links, angles, strict=True)))
        return T[:3, 3], Rotation.from_matrix(T[:3, :3]).as_euler("zyx", degrees=True)

    return pose, [Link(0, math.pi / 2, 0.3), Link(0.4, 0, 0), Link(0.3, 0.2, 0.1)], data(3)


class Pid:
    def __init__(self, kp, ki, kd):
        self.gains = {"p": kp, "i": ki, "d": kd}
        self.integral, self.previous = 0.0, None
        self.errors = deque(maxlen=3)

    def __call__(self, target, measured, dt):
        error = float(np.linalg.norm(target - measured))
        self.integral = max(-1.0, min(1.0, self.integral + error * dt))
        slope = 0.0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        self.errors.append(error)
        measured += 0.1 * (target - measured)
        return self.gains["p"] * error + self.gains["i"] * self.integral + self.gains["d"] * slope


@program
def pid_controller():
    return Pid.__call__, Pid(1.0, 0.1, 0.01), np.ones(3), data(3), 0.02


@program
def regulator():
    def lqr_step(state, speed, dt=0.1):
        A = scipy.linalg.expm(np.array([[0, speed], [-0.2, -0.1]]) * dt)
        B = np.array([[0.0], [dt]])
        P = scipy.linalg.solve_discrete_are(A, B, np.eye(2), np.eye(1))
        K = np.linalg.inv(B.T @ P @ B + 1) @ (B.T @ P @ A)
        state[:] = A @ state + B @ np.clip(-K @ state, -1, 1)
        return np.abs(np.linalg.eigvals(A - B @ K)).max()

    return lqr_step, data(2), 2.0


@program
def point_cloud_alignment():
    def icp_step(source, target):
        nearest = target[distance.cdist(source, target).argmin(axis=1)]
        centre, other = source.mean(0), nearest.mean(0)
        U, _, Vt = np.linalg.svd((source - centre).T @ (nearest - other))
        R = Vt.T @ np.diag([1, 1, np.sign(np.linalg.det(Vt.T @ U.T))]) @ U.T
        source[:] = (source - centre) @ R.T + other
        logger.info("mean error %.4f", np.linalg.norm(source - nearest, axis=1).mean())
        return np.trace(R), centre

    return icp_step, data(40, 3), data(50, 3)


@program
def bicycle_model():
    def drive(pose, path, speed, wheelbase=2.5):
        x, y, yaw = pose
        ahead = path[min(int(np.argmin(np.hypot(*(path - pose[:2]).T))) + 3, len(path) - 1)]
        alpha = math.atan2(ahead[1] - y, ahead[0] - x) - yaw
        steer = math.atan2(2 * wheelbase * math.sin(alpha), 3.0) + random.gauss(0, 0.01)
        pose += [speed * math.cos(yaw), speed * math.sin(yaw), speed / wheelbase * math.tan(steer)]
        pose[2] = (pose[2] + math.pi) % (2 * math.pi) - math.pi
        return round(math.degrees(steer), 2)

    return drive, np.zeros(3), np.c_[np.arange(30.0), np.sin(np.arange(30) / 5)], 0.5


@program
def inverse_kinematics():
    def solve(q, goal):
        q = q.copy()
        for iteration in range(100):
            error = goal - np.array([np.cos(np.cumsum(q)).sum(), np.sin(np.cumsum(q)).sum()])
            if np.linalg.norm(error) < 1e-8:
                return q, iteration
            J = np.array([np.cumsum(f(np.cumsum(q))[::-1])[::-1] for f in (lambda a: -np.sin(a), np.cos)])
            q += np.linalg.pinv(J) @ error
        raise RuntimeError("no convergence")

    return solve, np.array([0.3, 0.4]), np.array([1.0, 1.0])


# Fluids and physics


class Boundary(enum.Enum):
    PERIODIC = "wrap"
    WALL = "edge"


@dataclasses.dataclass(frozen=True)
class Grid:
    n: int
    length: float = 1.0
    boundary: Boundary = Boundary.PERIODIC

    @property
    def dx(self):
        return self.length / self.n

    @functools.cached_property
    def x(self):
        return (np.arange(self.n) + 0.5) * self.dx


@program
def shallow_water():
    def step(grid, h, hu, clock, g=9.81):
        U = np.pad(np.stack([h, hu]), ((0, 0), (1, 1)), mode=grid.boundary.value)
        speed = np.max(np.abs(U[1] / U[0]) + np.sqrt(g * U[0]))
        dt = min(0.4 * grid.dx / speed, 0.01)
        F = np.stack([U[1], U[1] ** 2 / U[0] + g * U[0] ** 2 / 2])
        flux = (F[:, 1:] + F[:, :-1]) / 2 - speed / 2 * np.diff(U)
        h -= dt / grid.dx * np.diff(flux[0])
        hu -= dt / grid.dx * np.diff(flux[1])
        clock["t"] += dt
        print(f"t = {clock['t']:.4f}, mass = {h.sum() * grid.dx:.6f}")

    return step, Grid(64), 1 + 0.1 * np.sin(np.arange(64) / 5), np.zeros(64), {"t": 0.0}


@program
def spectral_vorticity():
    def step(omega, nu, dt):
        n = omega.shape[0]
        kx, ky = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
        k2 = kx**2 + ky**2
        k2[0, 0] = 1
        w = np.fft.rfft2(omega)
        u, v, wx, wy = (np.fft.irfft2(1j * part) for part in (ky * w / k2, -kx * w / k2, kx * w, ky * w))
        return np.fft.irfft2((w - dt * np.fft.rfft2(u * wx + v * wy)) / (1 + dt * nu * k2))

    return step, data(16, 16), 1e-2, 1e-2


@program
def implicit_heat():
    n = 30
    laplacian = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n), format="csc") * n**2

    def crank_nicolson(u, dt):
        identity = scipy.sparse.identity(n, format="csc")
        u[:] = scipy.sparse.linalg.spsolve(identity - dt / 2 * laplacian, u + dt / 2 * (laplacian @ u))
        return integrate.trapezoid(u**2, dx=1 / n)

    return crank_nicolson, data(n), 1e-4


@program
def lattice_boltzmann():
    velocities = np.array([(i, j) for i in (0, 1, -1) for j in (0, 1, -1)])
    weights = np.array([4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 9, 1 / 36, 1 / 36])

    def step(f, obstacle, tau):
        rho = f.sum(axis=2)
        u = f @ velocities / rho[..., None]
        cu = u @ velocities.T
        f += (
            rho[..., None] * weights * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(2, keepdims=True)) - f
        ) / tau
        f[obstacle] = f[obstacle][:, [0, 2, 1, 6, 8, 7, 3, 5, 4]]
        for i, (cx, cy) in enumerate(velocities):
            f[:, :, i] = np.roll(f[:, :, i], (cx, cy), axis=(0, 1))
        return rho

    return step, 1 + 0.01 * data(12, 8, 9), data(12, 8) > 1.5, 0.6


@program
def langevin_dynamics():
    def step(x, v, temperature, dt=1e-3):
        r = distance.squareform(distance.pdist(x)) + np.eye(len(x))
        force = (((r**-3 - np.eye(len(x)))[..., None]) * (x[:, None] - x)).sum(1) - x
        v += dt * (force - v) + math.sqrt(2 * temperature * dt) * np.random.randn(*v.shape)
        x += dt * v
        return 0.5 * np.sum(v**2) / len(x)

    return step, data(10, 2), np.zeros((10, 2)), 0.5


@program
def epidemic():
    def simulate(parameters, days):
        beta, gamma = np.exp(parameters)

        def sir(y, t):
            s, i, _ = y
            return [-beta * s * i, beta * s * i - gamma * i, gamma * i]

        infected = integrate.odeint(sir, [0.99, 0.01, 0.0], days)[:, 1]
        return days[infected.argmax()], infected.max()

    return simulate, np.log([0.4, 0.1]), np.linspace(0, 60, 61)


@program
def conjugate_gradients():
    def solve(A, b):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        while (size := r @ r) > 1e-20:
            alpha = size / (p @ A @ p)
            x, r = x + alpha * p, r - alpha * A @ p
            p = r + (r @ r) / size * p
        return x

    return solve, data(6, 6) @ data(6, 6).T + np.eye(6), data(6)


# Statistics and finance


@program
def regression_table():
    def ols(frame, response, predictors):
        X = np.column_stack([np.ones(len(frame)), frame[predictors].to_numpy()])
        y = frame[response].values
        beta, *_ = np.linalg.lstsq(X, y, rcond=None)
        freedom = X.shape[0] - X.shape[1]
        se = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * np.sum((y - X @ beta) ** 2) / freedom)
        table = {"coef": beta, "se": se, "p": 2 * stats.t.sf(np.abs(beta / se), freedom)}
        return pd.DataFrame(table, index=["const", *predictors])

    return ols, pd.DataFrame(data(40, 3), columns=["y", "a", "b"]), "y", ["a", "b"]


@program
def bootstrap():
    def interval(sample, statistic=np.median, draws=200, level=0.95):
        resampled = np.random.choice(sample, size=(draws, sample.size), replace=True)
        low, high = np.percentile(statistic(resampled, axis=1), [50 * (1 - level), 50 * (1 + level)])
        return f"{statistic(sample):.3f} [{low:.3f}, {high:.3f}]"

    return interval, data(50)


class Mixture:
    def __init__(self, k, d):
        self.means, self.covariances, self.weights = data(k, d), [np.eye(d) for _ in range(k)], np.ones(k) / k
        self.history = {}

    def em_step(self, X):
        columns = [
            stats.multivariate_normal(m, c).logpdf(X)
            for m, c in zip(self.means, self.covariances, strict=True)
        ]
        joint = np.log(self.weights) + np.array(columns).T
        total = special.logsumexp(joint, axis=1, keepdims=True)
        resp = np.exp(joint - total)
        self.weights, self.means = resp.mean(0), resp.T @ X / resp.sum(0)[:, None]
        for k in range(len(self.weights)):
            self.covariances[k] = np.cov(X.T, aweights=resp[:, k], ddof=0)
        self.history.setdefault("loglik", []).append(total.sum().item())
        return resp.argmax(1)


@program
def gaussian_mixture():
    return Mixture.em_step, Mixture(2, 2), data(80, 2)


@program
def gaussian_process():
    def predict(X, y, X_new, length=1.0, noise=0.1):
        def kernel(a, b):
            return np.exp(-0.5 * distance.cdist(a / length, b / length, "sqeuclidean"))

        K = kernel(X, X)
        K[np.diag_indices_from(K)] += noise**2
        L = scipy.linalg.cholesky(K, lower=True)
        v = scipy.linalg.solve_triangular(L, kernel(X, X_new), lower=True)
        return kernel(X_new, X) @ scipy.linalg.cho_solve((L, True), y), np.sqrt(
            1 - np.einsum("ij,ij->j", v, v)
        )

    return predict, data(20, 2), data(20), data(5, 2)


@program
def implied_volatility():
    def price(sigma, spot, strike, t, r):
        d1 = (np.log(spot / strike) + (r + sigma**2 / 2) * t) / (sigma * math.sqrt(t))
        return spot * stats.norm.cdf(d1) - strike * math.exp(-r * t) * stats.norm.cdf(
            d1 - sigma * math.sqrt(t)
        )

    def smile(quotes, strikes, spot, t, r=0.02):
        vols = [
            optimize.brentq(lambda s, k=k, q=q: price(s, spot, k, t, r) - q, 1e-3, 3)
            for q, k in zip(quotes, strikes, strict=True)
        ]
        return np.polyfit(np.log(strikes / spot), vols, 2)

    return smile, np.array([13.0, 6.5, 2.8]), np.array([90.0, 100.0, 110.0]), 100.0, 0.5


@program
def portfolio_risk():
    def report(prices, weights):
        returns = prices.pct_change().dropna()
        daily = returns @ weights
        wealth = (1 + daily).cumprod()
        volatility = np.sqrt(weights @ returns.cov().values @ weights * 252)
        return pd.Series(
            {"sharpe": daily.mean() * 252 / volatility, "drawdown": (wealth / wealth.cummax() - 1).min()}
        )

    index = pd.date_range("2024-01-01", periods=60)
    return (
        report,
        pd.DataFrame(np.exp(0.01 * data(60, 3).cumsum(0)), index, list("ABC")),
        np.array([0.5, 0.3, 0.2]),
    )


@program
def climate_anomaly():
    def anomaly(temperature):
        weights = np.cos(np.deg2rad(temperature["lat"]))
        return (temperature - temperature.mean("time")).weighted(weights).mean("lat")

    return anomaly, xr.DataArray(data(12, 5), {"lat": np.linspace(-60, 60, 5)}, ("time", "lat"))


@program
def dose_response():
    def hill(x, top, half, slope):
        return top / (1 + (half / x) ** slope)

    def fit(dose, response):
        best, covariance = optimize.curve_fit(hill, dose, response, p0=[response.max(), np.median(dose), 1.0])
        residuals = response - hill(dose, *best)
        return best, np.sqrt(np.diag(covariance)), 1 - residuals.var() / response.var()

    dose = np.logspace(-1, 2, 12)
    return fit, dose, hill(dose, 1.0, 3.0, 1.2) + 0.02 * data(12)


@program
def metropolis():
    def sample(x, rng):
        chain = []
        for _ in range(20):
            proposal = x + rng.normal(scale=0.5, size=x.shape)
            if np.log(rng.random()) < (x @ x - proposal @ proposal) / 2:
                x = proposal
            chain.append(x)
        return np.mean(chain, axis=0)

    return sample, data(2), np.random.default_rng(0)


# Images and geometry


@program
def edge_detection():
    def edges(rgb, sigma=1.0):
        grey = ndimage.gaussian_filter(rgb.astype(np.float32) @ np.float32([0.299, 0.587, 0.114]), sigma)
        magnitude = np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1))
        strong, weak = magnitude > 0.6 * magnitude.max(), magnitude > 0.3 * magnitude.max()
        return (ndimage.binary_propagation(strong, mask=weak) * 255).astype(np.uint8)

    return edges, np.random.default_rng(0).integers(0, 256, (24, 24, 3), dtype=np.uint8)


@program
def cell_counting():
    def measure(image):
        counts, edges = np.histogram(image, bins=32)
        centres = (edges[1:] + edges[:-1]) / 2
        below, mass = np.cumsum(counts)[:-1], np.cumsum(counts * centres)[:-1]
        between = (mass * counts.sum() - below * (counts @ centres)) ** 2 / (below * (counts.sum() - below))
        labels, count = ndimage.label(ndimage.binary_opening(image > centres[np.argmax(between)]))
        image += 0.3 * np.roll(image, 5, 0)
        return count, np.bincount(labels.ravel())[1:], ndimage.mean(image, labels, np.arange(1, count + 1))

    return measure, ndimage.gaussian_filter(data(40, 40), 2)


@program
def augmentation():
    def augment(image, rng):
        angle, (top, left) = rng.uniform(-15, 15), rng.integers(0, 4, size=2)
        crop = ndimage.rotate(image, angle, reshape=False, order=1)[top : top + 12, left : left + 12]
        return np.clip(crop * rng.uniform(0.8, 1.2) + rng.normal(0, 0.05, crop.shape), -1, 1)

    return augment, data(16, 16), np.random.default_rng(0)


@program
def deconvolution():
    def richardson_lucy(image, psf, iterations=4):
        estimate = np.full(image.shape, 0.5)
        for _ in range(iterations):
            estimate *= signal.fftconvolve(
                image / signal.fftconvolve(estimate, psf, "same"), np.flip(psf), "same"
            )
        return estimate

    return richardson_lucy, 1 + data(16, 16) ** 2, np.ones((3, 3)) / 9


@program
def terrain():
    def survey(points, heights):
        corners = points[Delaunay(points).simplices]
        a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        grid = np.mgrid[-0.5:0.5:5j, -0.5:0.5:5j]
        points *= 1 + 0.1 * np.sin(heights)[:, None]
        return np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]).sum() / 2, interpolate.griddata(
            points, heights, tuple(grid)
        )

    return survey, data(30, 2), data(30)


# Learning


class Network:
    def __init__(self, sizes):
        self.layers = [{"W": data(a, b) / a**0.5, "b": np.zeros(b)} for a, b in itertools.pairwise(sizes)]
        self.rng, self.losses, self.steps = np.random.RandomState(0), [], 0

    def train(self, X, y, rate=0.1):
        batch = self.rng.permutation(len(X))[:16]
        activations = [X[batch]]
        for layer in self.layers:
            activations.append(special.expit(activations[-1] @ layer["W"] + layer["b"]))
        delta = activations[-1] - np.eye(2)[y[batch]]
        self.losses.append(float(np.mean(delta**2)))
        self.steps += 1
        for layer, a in zip(reversed(self.layers), reversed(activations[:-1]), strict=True):
            gradient, bias, delta = a.T @ delta, delta.sum(0), delta @ layer["W"].T * a * (1 - a)
            layer["W"] -= rate / math.sqrt(self.steps) * gradient
            layer["b"] -= rate * bias
        print("step %d: loss %.4f" % (self.steps, self.losses[-1]))  # noqa: UP031


@program
def backpropagation():
    return Network.train, Network([4, 8, 2]), data(64, 4), (data(64) > 0).astype(int)
