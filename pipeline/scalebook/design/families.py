"""The families of models. A family is a few functions of the target y and the linear predictor eta.

The loss is half of the unit deviance, less the terms that eta does not enter. See McCullagh and Nelder
(1989).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from scalebook.config import FamilyName
from scalebook.numerics.arrays import Floats, Mask

Link = Literal["identity", "log", "logit"]


def logistic(eta: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-eta))
    return probability


def inverse_link(eta: Floats, link: Link) -> Floats:
    with np.errstate(over="ignore"):
        if link == "logit":
            return np.asarray(logistic(eta))
        return np.exp(eta) if link == "log" else eta


def linked(mean: Floats, link: Link) -> Floats:
    with np.errstate(divide="ignore"):
        if link == "logit":
            return np.log(mean) - np.log1p(-mean)
        return np.log(mean) if link == "log" else mean


def _x_log_x(x: Floats) -> Floats:
    return x * np.log(np.where(x > 0, x, 1))


class Family(ABC):
    link: Link = "log"
    targets = "0 or more"  # the values that it takes, in words
    has_dispersion = True

    def refuses(self, y: Floats) -> Mask:
        return y < 0

    @abstractmethod
    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss, and its derivative by eta."""

    @abstractmethod
    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """The second derivative. With the mean in the place of y, it is Fisher's information."""

    @abstractmethod
    def least_loss(self, y: Floats) -> Floats:
        """The loss where the mean equals y."""

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return np.maximum(2 * (self.loss_and_slope(y, eta)[0] - self.least_loss(y)), 0)


class Gaussian(Family):
    link: Link = "identity"
    targets = "any number"

    def refuses(self, y: Floats) -> Mask:
        return np.zeros(len(y), bool)

    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return (eta - y) ** 2 / 2, eta - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def least_loss(self, y: Floats) -> Floats:
        return np.zeros_like(y)


class Poisson(Family):
    has_dispersion = False

    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean, product = np.exp(eta), y * eta
        return np.subtract(mean, product, out=product), np.subtract(mean, y, out=mean)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.exp(eta)

    def least_loss(self, y: Floats) -> Floats:
        return y - _x_log_x(y)


class Gamma(Family):
    targets = "above 0"

    def refuses(self, y: Floats) -> Mask:
        return y <= 0

    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        ratio = y * np.exp(-eta)
        return eta + ratio, 1 - ratio

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return y * np.exp(-eta)

    def least_loss(self, y: Floats) -> Floats:
        return np.log(y) + 1


@dataclass(frozen=True)
class Tweedie(Family):
    power: float

    def _parts(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return np.exp((2 - self.power) * eta), y * np.exp((1 - self.power) * eta)

    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        rising, falling = self._parts(y, eta)
        return rising / (2 - self.power) + falling / (self.power - 1), rising - falling

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        rising, falling = self._parts(y, eta)
        return (2 - self.power) * rising + (self.power - 1) * falling

    def least_loss(self, y: Floats) -> Floats:
        return np.power(y, 2 - self.power) / ((2 - self.power) * (self.power - 1))


class Binomial(Family):
    link: Link = "logit"
    targets = "between 0 and 1"
    has_dispersion = False

    def refuses(self, y: Floats) -> Mask:
        return (y < 0) | (y > 1)

    def loss_and_slope(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        small = np.exp(-np.abs(eta))  # It cannot overflow.
        return np.maximum(eta, 0) + np.log1p(small) - y * eta, np.where(eta > 0, 1, small) / (1 + small) - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        small = np.exp(-np.abs(eta))
        return np.asarray(small / (1 + small) ** 2, np.float64)

    def least_loss(self, y: Floats) -> Floats:
        return -_x_log_x(y) - _x_log_x(1 - y)


def family_of(name: FamilyName, power: float | None = None) -> Family:
    if name == "tweedie":
        assert power is not None
        return Tweedie(power)
    return {"gaussian": Gaussian(), "poisson": Poisson(), "gamma": Gamma(), "binomial": Binomial()}[name]
