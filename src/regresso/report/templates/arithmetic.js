// What a model's generated functions call.
const fill = (value, instead) => (isNaN(value) ? instead : value);

// How many of the sorted edges are at most the value.
function rank(edges, value) {
  let low = 0, high = edges.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (edges[middle] <= value) low = middle + 1; else high = middle;
  }
  return low;
}

// The sum of some trees, as a function of a row's features. Each tree lists its nodes breadth first. A split is four
// times its feature, plus 2 if it goes by a list of levels and 1 if missing values go right.
function trees(sizes, splits, values, levels) {
  const roots = [], lefts = [];
  for (const size of sizes) {
    const root = lefts.length;
    roots.push(root);
    for (let at = root, next = root + 1; at < root + size; next += 2 * (splits[at++] >= 0)) lefts.push(next);
  }
  const isListed = (at, code) => levels.slice(at + 1, at + 1 + levels[at]).includes(code);
  return features => roots.reduce((sum, at) => {
    while (splits[at] >= 0) {
      const x = features[splits[at] >> 2];
      at = lefts[at] + (isNaN(x) ? splits[at] & 1 : splits[at] & 2 ? !isListed(values[at], x) : x > values[at]);
    }
    return sum + values[at];
  }, 0);
}
