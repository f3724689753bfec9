// The frame around every page: routes, signing in, the theme, and the loop that keeps a page current.

const [EVERY_MS, EVERY_MS_UNSEEN] = [1000, 30000];

const app = {
  /** @type {?PoolInfo} */ pool: null,
  /** @type {?View} */ view: null,
  /** Changes with the theme and the window's size, for what is drawn on a canvas. */ looks: 0,
  isBusy: false,
  isDue: false,
  /** An element that is replaced between press and release gets no click. */ isPressed: false,
  timer: 0,

  /** Shows a choice that the user has just made, even if a slider or a menu is still pressed. */
  redraw() {
    app.isPressed = false;
    app.refresh();
  },

  /** Updates the page now, or as soon as the update that is under way has ended. */
  async refresh() {
    app.isDue = true;
    if (app.isBusy) return;
    clearTimeout(app.timer);
    const started = performance.now();
    for (app.isBusy = true; app.isDue; ) {
      app.isDue = false;
      if (!app.isPressed) await updatePage();
    }
    app.isBusy = false;
    // A page that is slow to update leaves the browser and the coordinator time for other things.
    const pause = Math.max(
      document.hidden ? EVERY_MS_UNSEEN : EVERY_MS,
      Math.min(5000, 2 * (performance.now() - started)),
    );
    if (!answers) app.timer = setTimeout(app.refresh, pause);
  },
};

const [sections, session, banner, stage] = [
  h("nav.sections"),
  h(".session"),
  h(".banner", { role: "alert", hidden: true }),
  h("main"),
];

async function updatePage() {
  try {
    if (!app.view) return;
    const [before, pool] = [app.pool, await source.pool()];
    app.pool = pool;
    // After a restore, what this page has gathered may never have happened.
    if (before && (before.key !== pool.key || before.restored !== pool.restored)) {
      openModels = [];
      return route();
    }
    const who = answers
      ? `Report of ${moment(answers.progress.now)}`
      : pool.local
        ? "Local pool"
        : `${pool.caller.name} · ${pool.caller.role}`;
    fill(
      session,
      !answers && h("i.live"),
      who,
      !answers && !pool.local && h("button.link", { click: () => signIn("") }, "Sign out"),
    );
    await app.view?.update();
    banner.hidden = true;
  } catch (error) {
    if (error instanceof Refusal && error.status === 401)
      return signIn("The pool does not know that token, or it was revoked.");
    if (!(error instanceof Refusal)) console.error(error);
    const isGone = error instanceof Refusal && !error.status && app.pool?.local;
    fill(
      banner,
      isGone
        ? ["The local pool has exited. ", code("muster dashboard"), " starts it, and prints a new address."]
        : explain(error),
    );
    banner.hidden = false;
  }
}

/** @param {string} complaint */
function signIn(complaint) {
  kept.set("token", "");
  [app.view, app.pool, openModels, banner.hidden] = [null, null, [], true];
  const input = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "password",
      placeholder: "Token",
      "aria-label": "Token",
      required: true,
      pattern: "\\s*[!-~]+\\s*",
    })
  );
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    kept.set("token", input.value.trim());
    route();
  };
  const help = h(
    "p.soft",
    {},
    "Paste a token, or open the address that ",
    code("muster dashboard"),
    " prints.",
  );
  stage.replaceChildren(
    h(
      "form.card.sign-in",
      { submit },
      h("h1", {}, "Sign in"),
      help,
      complaint && h("p.bad", {}, complaint),
      input,
      h("button.primary", {}, "Sign in"),
    ),
  );
  [sections, session].forEach((el) => fill(el));
  input.focus();
}

function route() {
  const given = location.hash.match(/^#token=([!-~]+)$/);
  if (given) {
    kept.set("token", given[1]);
    history.replaceState(null, "", "#/");
  }
  if (!answers && !kept.get("token")) return signIn("");
  // Only names go on into the API's routes.
  const parts = address
    .path()
    .replaceAll(/%2C/gi, ",")
    .split("/")
    .slice(1)
    .filter((part) => /^[\w-]+(\.\d+|(,[\w-]+)+)?$/.test(part));
  const [section = "jobs", job = answers?.status.job, ...rest] = parts;
  document.title = "muster";
  const jobs = [...new Set(job?.split(","))];
  // Earlier releases put the filter of Results in the path.
  if (rest[0] === "results" && rest[1]) {
    history.replaceState(null, "", address.of(`#/jobs/${job}/results`, { filter: rest[1] }));
  }
  address.editing = "";
  if (!answers && section === "jobs" && jobs.length > 1) app.view = comparisonView(jobs, rest[0]);
  else if (answers || (section === "jobs" && job)) app.view = jobView(jobs[0], ...rest);
  else if (section === "usage") app.view = usageView();
  else app.view = section === "workers" ? workersView() : section === "ledger" ? ledgerView() : jobsView();
  const link = (/** @type {string} */ name) =>
    h(
      "a",
      { href: `#/${name.toLowerCase()}`, "aria-current": name.toLowerCase() === section && "page" },
      name,
    );
  fill(sections, !answers && ["Jobs", "Workers", "Usage", "Ledger"].map(link));
  stage.replaceChildren(app.view.el);
  [app.isPressed, tooltip.hidden] = [false, true];
  app.refresh();
}

function restyle() {
  document.documentElement.style.colorScheme = kept.get("theme");
  app.looks += 1;
  app.refresh();
}

function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const click = () => {
    const wanted =
      (kept.get("theme") || (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    kept.set("theme", (wanted === "dark") === prefersDark.matches ? "" : wanted);
    restyle();
  };
  const icon = (/** @type {string} */ d) =>
    svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d, "fill-rule": "evenodd" }));
  const half = icon("M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1zm0 1.5a5.5 5.5 0 0 1 0 11z");
  const brand = h("a.brand", { href: "#/" }, icon("M1 2h9v3H1zm3 4.5h11v3H4zM1 11h7v3H1z"), "muster");
  const theme = h("button.icon", { click, title: "Light or dark", "aria-label": "Light or dark" }, half);
  document.body.append(
    h("header", {}, h(".inner", {}, brand, sections, session, theme)),
    banner,
    stage,
    tooltip,
  );
  addEventListener("hashchange", route);
  addEventListener("click", closeMenus);
  addEventListener("resize", restyle);
  prefersDark.addEventListener("change", restyle);
  document.addEventListener("visibilitychange", app.refresh);
  for (const kind of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "blur"]) {
    addEventListener(kind, () => (app.isPressed = kind === "pointerdown"));
  }
  restyle();
  route();
}

start();
