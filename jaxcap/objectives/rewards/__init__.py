"""Sentence rewards in pure JAX, so that a training step never waits for the host."""

from jaxcap.objectives.rewards.reward import Reward, build_reward
from jaxcap.objectives.rewards.spec import Term, parse_reward

__all__ = ["Reward", "Term", "build_reward", "parse_reward"]
