"""PopART's optimizers in NumPy's float64, one weight at a time.

Each rule takes the weight, its state by prefix, the gradient and the values by
their insertSpecific names. It is a generator: it yields the tensor that clipping
bounds, is sent the factor, and returns the new weight.
"""

import numpy as np

SGD_DEFAULTS = {
    "learningRate": 0.1,
    "weightDecay": 0,
    "momentum": 0,
    "dampening": 0,
    "velocityScaling": 1,
    "nesterov": 0,
}
ADAM_DEFAULTS = {
    "learningRate": 0.1,
    "weightDecay": 0,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-6,
    "maxWeightNorm": 10,
}
ADAPTIVE_DEFAULTS = {
    "learningRate": 0.01,
    "weightDecay": 0,
    "alpha": 0.99,
    "momentum": 0,
    "eps": 1e-6,
}


def sgd(w, state, g, h, *, combined):
    lr, wd, mm = h["learningRate"], h["weightDecay"], h["momentum"]
    kept, vs = 1 - h["dampening"], h["velocityScaling"]
    if not h["hasMomentum"]:
        clip = yield g * h["divisor"]
        return w * (1 - lr * kept * wd) - lr * kept * clip * g
    if combined:
        v = state.get("Accl___", kept * vs * wd * w) + kept * vs * g
    else:
        v = state["Accl1___"] = mm * state.get("Accl1___", 0) + kept * vs * (g + wd * w)
    along = vs * (g + wd * w) + mm * v if h["nesterov"] else v
    clip = yield along
    w = w - lr / vs * clip * along
    if combined:
        state["Accl___"] = mm * v + kept * vs * wd * w
    return w


def adam(w, state, g, h, *, mode, l2):
    b1, b2, eps, wd = h["beta1"], h["beta2"], h["eps"], h["weightDecay"]
    if l2:
        g = g + wd * w
    g = g * (yield g)
    m = state["Accl1___"] = b1 * state.get("Accl1___", 0) + (1 - b1) * g
    v = b2 * state.get("Accl2___", 0)
    v = state["Accl2___"] = np.maximum(v, abs(g)) if mode == "AdaMax" else v + (1 - b2) * g * g
    if mode.endswith("NoBias"):
        u = m / (np.sqrt(v) + eps)
    else:
        t = state["Step___"] = state.get("Step___", 0) + 1
        u = m / (1 - b1**t) / ((v if mode == "AdaMax" else np.sqrt(v / (1 - b2**t))) + eps)
    if not l2:
        u = u + wd * w
    trusted = min(np.linalg.norm(w), h["maxWeightNorm"])
    if mode.startswith("Lamb") and trusted > 0 and u.any():
        u = u * trusted / np.linalg.norm(u)
    return w - h["learningRate"] * u


def adaptive(w, state, g, h, *, mode, l2, tf):
    yield g
    lr, alpha, eps = h["learningRate"], h["alpha"], h["eps"]
    wd = 0 if l2 else h["weightDecay"]
    if l2:
        g = g + h["weightDecay"] * w
    s = state.get("Accl1___", 1 if tf else 0)
    s = state["Accl1___"] = s + g * g if mode == "AdaGrad" else alpha * s + (1 - alpha) * g * g
    c = state.get("Accl2___", 0)
    if mode == "CenteredRMSProp":
        c = state["Accl2___"] = alpha * c + (1 - alpha) * g
        s = s - c * c
    if mode == "AdaDelta":
        u = g * np.sqrt(c + eps) / np.sqrt(s + eps)
        state["Accl2___"] = alpha * c + (1 - alpha) * u * u
    else:
        u = g / (np.sqrt(s + eps) if tf else np.sqrt(s) + eps)
    if h["hasMomentum"]:
        u = state["Accl3___"] = h["momentum"] * state.get("Accl3___", 0) + (lr * u if tf else u)
        if tf:
            return w * (1 - wd) - u
    return w * (1 - lr * wd) - lr * u


def step(rule, weights, states, gradients, values, clip_groups):
    """The new weights. Updates `states`. `clip_groups` has pairs of ids and a bound."""
    running = {id: rule(weights[id], states[id], gradients[id], values[id]) for id in weights}
    bounded = {id: next(each) for id, each in running.items()}
    factors = dict.fromkeys(weights, 1.0)
    for ids, bound in clip_groups:
        norm = np.sqrt(sum((bounded[id] ** 2).sum() for id in ids))
        factors |= dict.fromkeys(ids, bound / max(norm, bound))
    updated = {}
    for id, each in running.items():
        try:
            each.send(factors[id])
        except StopIteration as end:
            updated[id] = end.value
    return updated
