// The quantiles of each family, by bisection on its distribution function.
const quantiles = (() => {
  // Stirling's series, after stepping up to where it is exact to rounding.
  function logGamma(x) {
    let product = 1;
    for (; x < 15; x++) product *= x;
    const r = 1 / (x * x), series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x;
    return (x - 0.5) * Math.log(x) - x + Math.log(2 * Math.PI) / 2 + series - Math.log(product);
  }

  // first + a(1) / (b(1) + a(2) / (b(2) + ...)), by Lentz's method.
  function fraction(first, a, b) {
    let value = first, upper = first, lower = 0;
    for (let k = 1, change = 0; k < 1e5 && Math.abs(change - 1) > 1e-15; k++) {
      lower = 1 / (b(k) + a(k) * lower || 1e-300);
      upper = b(k) + a(k) / upper || 1e-300;
      value *= change = upper * lower;
    }
    return value;
  }

  function gammaBelow(shape, x) {
    if (!(x > 0)) return 0;
    const front = Math.exp(shape * Math.log(x) - x - logGamma(shape));
    if (x > shape + 1) return 1 - front / fraction(x + 1 - shape, k => k * (shape - k), k => x + 1 - shape + 2 * k);
    let sum = 0;
    for (let k = 1, term = 1 / shape; k < 1e6 && term > sum * 1e-17; term *= x / (shape + k++)) sum += term;
    return front * sum;
  }

  function betaBelow(a, b, x) {
    if (x > (a + 1) / (a + b + 2)) return 1 - betaBelow(b, a, 1 - x);
    const front = Math.exp(a * Math.log(x) + b * Math.log1p(-x) + logGamma(a + b) - logGamma(a) - logGamma(b));
    const above = (k, m = k >> 1) => x * (k % 2 ? -(a + m) * (a + b + m) : m * (b - m)) / ((a + k - 1) * (a + k));
    return front / a / fraction(1, above, () => 1);
  }

  // The least value with this share at or below it. Cantelli's inequality bounds the search.
  function least(below, share, mean, deviation, isWhole) {
    const reach = side => mean + side * deviation * (share / (1 - share)) ** (side / 2);
    let low = isWhole ? Math.max(Math.floor(reach(-1)), 0) - 1 : Math.max(reach(-1), 0);
    let high = isWhole ? Math.ceil(reach(1)) : reach(1);
    for (let k = 0; k < 200 && high - low > (isWhole ? 1 : 1e-12 * high); k++) {
      const middle = isWhole ? Math.floor((low + high) / 2) : (low + high) / 2;
      if (below(middle) >= share) high = middle; else low = middle;
    }
    return high;
  }

  function gamma(share, mean, shape) {
    if (shape < 1e6) return mean * least(x => gammaBelow(shape, x * shape), share, 1, shape ** -0.5);
    return mean * (1 - 1 / (9 * shape) + normal(share) / Math.sqrt(9 * shape)) ** 3;  // Wilson and Hilferty
  }

  function normal(share) {
    return Math.sign(share - 0.5) * Math.sqrt(gamma(Math.abs(2 * share - 1), 1, 0.5));
  }

  // Of counts with the variance mean * (1 + excess).
  function count(share, mean, excess) {
    const deviation = Math.sqrt(mean * (1 + excess));
    if (Math.max(mean, excess) > 1e8) return Math.round(gamma(share, mean, mean / Math.max(1 + excess, 1e-8)));
    if (excess > 1e-8) return least(k => betaBelow(mean / excess, k + 1, 1 / (1 + excess)), share, mean, deviation, true);
    const unit = excess < -1e-8 ? 1 + excess : 1, expected = mean / unit;
    return unit * least(k => 1 - gammaBelow(k + 1, expected), share, expected, Math.sqrt(expected), true);
  }

  // A Poisson number of gamma amounts. A wide bell of numbers is summed in strides.
  function compound(share, mean, dispersion, power) {
    const expected = mean ** (2 - power) / (dispersion * (2 - power)), shape = (2 - power) / (power - 1);
    const none = Math.exp(-expected), stride = Math.max(Math.floor(0.75 * Math.sqrt(expected)), 1);
    if (none >= share) return 0;
    const counts = Array.from({length: 64}, (_, k) => Math.max(Math.round(expected) - 26 * stride, 1) + k * stride);
    const chances = counts.map(k => Math.exp(k * Math.log(expected) - expected - logGamma(k + 1)));
    const scale = (1 - none) / chances.reduce((sum, chance) => sum + chance);
    const below = x => counts.reduce(
      (sum, k, at) => sum + (chances[at] > 1e-18 && scale * chances[at] * gammaBelow(k * shape, x * expected * shape)),
      none);
    return mean * least(below, share, 1, Math.sqrt((1 + 1 / shape) / expected));
  }

  return {
    negativeBinomial: (share, mean, dispersion, theta) => count(share, mean, dispersion * (1 + mean / theta) - 1),
    binomial(share, mean, dispersion) {
      const n = Math.min(Math.max(Math.round(1 / dispersion), 1), 1e8);
      const below = k => (k >= n ? 1 : betaBelow(n - k, k + 1, 1 - mean));
      return least(below, share, n * mean, Math.sqrt(n * mean * (1 - mean)), true) / n;
    },
    tweedie(share, mean, dispersion, power) {
      if (power <= 0) return mean + normal(share) * Math.sqrt(dispersion * mean ** power);
      if (power === 1) return count(share, mean, dispersion - 1);
      return power < 2 ? compound(share, mean, dispersion, power) : gamma(share, mean, mean ** (2 - power) / dispersion);
    },
  };
})();
