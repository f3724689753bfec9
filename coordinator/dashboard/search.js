// What an adaptive search has found. The best of many noisy cells is partly luck, so wherever a leader's value is
// shown, its mean on fresh seeds stands beside it.

/**
 * The id of the matrix that runs the search's leaders again, if there is one. Its cells have no values until the
 * leaders are final, which tells it from a matrix that merely has such a name.
 * @param {Model} model
 */
function confirmingId(model) {
  const { search } = model.status;
  const entry = search && model.byId.get(`${search.unit}-confirm`);
  const isConfirming = entry?.isMatrix && (search?.confirms || !model.params(entry.first).length);
  return isConfirming ? entry.id : undefined;
}

/** @param {Confirmed|undefined} confirmed The mean, with its 95% interval. */
function confirmedFigure(confirmed) {
  if (confirmed?.mean == null) return "–";
  const interval = confirmed.ci95 === null ? "" : ` ± ${figure(Number(confirmed.ci95.toPrecision(2)))}`;
  return figure(confirmed.mean) + interval;
}

/** @param {Leader} leader Its parameters, without the seed that it had in the search. */
function confirmedParams(leader) {
  return pairs(Object.entries(leader.params).filter(([key]) => key !== "seed"));
}

/** @param {JobStatus} status The leader with the best mean on fresh seeds, once all those runs have a value. */
function confirmedBest({ search, objective }) {
  const leaders = search?.leaders ?? [];
  const isComplete = leaders.every(({ confirmed }) => confirmed && confirmed.n === confirmed.seeds);
  if (!leaders.length || !isComplete) return undefined;
  const score = (/** @type {Leader} */ leader) =>
    Number(leader.confirmed?.mean) * (objective?.goal === "maximize" ? -1 : 1);
  return leaders.reduce((a, b) => (score(b) < score(a) ? b : a));
}

/** @param {Model} model */
function leadersCard(model) {
  const { search, objective } = model.status;
  if (!search?.leaders.length || !objective) return null;
  const best = confirmedBest(model.status);
  const confirmation = (/** @type {Leader} */ { confirmed }) => [
    h("strong", {}, confirmedFigure(confirmed)),
    confirmed && `${confirmed.n} of ${confirmed.seeds}`,
  ];
  const row = (/** @type {Leader} */ leader) => [
    [model.anchor(model.find(leader.unit)), " ", leader === best && h("span.tag", {}, "best on fresh seeds")],
    figure(leader.value),
    ...(search.confirms ? confirmation(leader) : []),
    h("span.mono", {}, search.confirms ? confirmedParams(leader) : pairs(Object.entries(leader.params))),
  ];
  const headings = [
    "Unit",
    `${objective.metric} in the search#`,
    ...(search.confirms ? ["On fresh seeds (95%)#", "Seeds#"] : []),
    "Parameters",
  ];
  const notes = [
    search.reason && `The search ended early: ${search.reason}.`,
    "The best value of many cells is partly luck.",
    !search.confirms && confirmingId(model) && "The leaders run again on fresh seeds when the search ends.",
  ];
  return card(
    "Leaders of the search",
    h(".leaders", {}, table(headings, search.leaders.map(row))),
    h("p.soft", {}, notes.filter(Boolean).join(" ")),
  );
}
