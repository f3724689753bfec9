// How much each parameter matters to a score, by the permutation importance of a random forest.
//
// Each tree is grown on a resample of the cells, and judged on the cells that it did not see. A parameter's
// importance is how much worse those predictions get when its values are shuffled. Trees assume no shape, so this
// finds an optimum in the middle of a range, a best category, and parameters that matter only together. A parameter
// that does nothing scores about zero, however many values it has.

/**
 * A parameter, with each cell's value as one of a few levels. Categories have no order.
 * @typedef {{levels: number[], size: number, isOrdered: boolean}} Feature
 * @typedef {{feature: number, isLeft: boolean[], gain: number}} Split
 * @typedef {{mean: number, split?: Split, left?: Tree, right?: Tree}} Tree
 */

const TREES = 64;
/** It bounds the recursion. */
const TREE_DEPTH = 24;
/** A node with fewer cells is a leaf. */
const SPLIT_CELLS = 4;

/**
 * The division of a feature's levels that lowers the squared error most. For categories, the best one is a cut
 * in the order of their means.
 * @param {Feature} feature
 * @param {number[]} scores
 * @param {number[]} cells
 */
function bestCut({ levels, size, isOrdered }, scores, cells) {
  const counts = new Array(size).fill(0);
  const totals = new Array(size).fill(0);
  let total = 0;
  for (const cell of cells) {
    counts[levels[cell]] += 1;
    totals[levels[cell]] += scores[cell];
    total += scores[cell];
  }
  const order = [];
  for (let level = 0; level < size; level += 1) if (counts[level]) order.push(level);
  if (!isOrdered) order.sort((a, b) => totals[a] / counts[a] - totals[b] / counts[b]);
  const best = { gain: 0, order, cut: 0 };
  let leftCount = 0;
  let leftTotal = 0;
  for (let cut = 1; cut < order.length; cut += 1) {
    leftCount += counts[order[cut - 1]];
    leftTotal += totals[order[cut - 1]];
    const rightCount = cells.length - leftCount;
    const gain = leftCount * rightCount * (leftTotal / leftCount - (total - leftTotal) / rightCount) ** 2;
    if (gain > best.gain) Object.assign(best, { gain, cut });
  }
  return best;
}

/**
 * The best split by a random two thirds of the features, so that features which move together share the credit.
 * @param {Feature[]} features @param {number[]} scores @param {number[]} cells @param {() => number} random
 * @returns {Split|undefined}
 */
function bestSplit(features, scores, cells, random) {
  const cuts = [];
  for (const feature of shuffled([...features.keys()], random)) {
    const cut = bestCut(features[feature], scores, cells);
    if (cut.gain > 0) cuts.push({ feature, cut });
    if (cuts.length >= (features.length * 2) / 3) break;
  }
  if (!cuts.length) return undefined;
  const { feature, cut: best } = cuts.reduce((a, b) => (b.cut.gain > a.cut.gain ? b : a));
  const { size, isOrdered } = features[feature];
  const isLeft = new Array(size).fill(false);
  if (isOrdered) isLeft.fill(true, 0, Math.ceil((best.order[best.cut - 1] + best.order[best.cut]) / 2));
  else for (const level of best.order.slice(0, best.cut)) isLeft[level] = true;
  return { feature, isLeft, gain: best.gain };
}

/**
 * @param {Feature[]} features @param {number[]} scores @param {number[]} cells @param {() => number} random
 * @returns {Tree}
 */
function growTree(features, scores, cells, random, depth = 0) {
  const mean = meanOf(cells.map((cell) => scores[cell]));
  const isLeaf = cells.length < SPLIT_CELLS || depth === TREE_DEPTH;
  const split = isLeaf ? undefined : bestSplit(features, scores, cells, random);
  if (!split) return { mean };
  const { levels } = features[split.feature];
  const [left, right] = [true, false].map((side) => {
    const part = cells.filter((cell) => split.isLeft[levels[cell]] === side);
    return growTree(features, scores, part, random, depth + 1);
  });
  return { mean, split, left, right };
}

/**
 * A tree's score for a cell, whose feature `swapped` is taken from the cell `donor`.
 * @param {Tree} tree @param {Feature[]} features @param {number} cell
 */
function predict(tree, features, cell, swapped = -1, donor = cell) {
  while (tree.split && tree.left && tree.right) {
    const { feature, isLeft } = tree.split;
    tree = isLeft[features[feature].levels[feature === swapped ? donor : cell]] ? tree.left : tree.right;
  }
  return tree.mean;
}

/**
 * `shares` sum to 1. `fit` is the part of the scores' variance that the forest predicts for cells it did not see.
 * @param {Feature[]} features
 * @param {number[]} scores
 */
function importances(features, scores) {
  const random = randomNumbers();
  const cells = [...scores.keys()];
  const harms = features.map(() => 0);
  /** @type {number[][]} */
  const predictions = cells.map(() => []);
  for (let grown = 0; grown < TREES; grown += 1) {
    const resample = cells.map(() => Math.floor(random() * cells.length));
    const tree = growTree(features, scores, resample, random);
    const seen = new Set(resample);
    for (const cell of cells.filter((it) => !seen.has(it))) {
      const predicted = predict(tree, features, cell);
      predictions[cell].push(predicted);
      for (const feature of features.keys()) {
        const misled = predict(tree, features, cell, feature, Math.floor(random() * cells.length));
        harms[feature] += (misled - scores[cell]) ** 2 - (predicted - scores[cell]) ** 2;
      }
    }
  }
  const judged = cells.filter((cell) => predictions[cell].length);
  const error = meanOf(judged.map((cell) => (meanOf(predictions[cell]) - scores[cell]) ** 2));
  const whole = harms.reduce((total, harm) => total + Math.max(0, harm), 0) || 1;
  return { shares: harms.map((harm) => Math.max(0, harm) / whole), fit: 1 - error / varianceOf(scores) };
}
