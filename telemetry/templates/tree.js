// The tree. Only the rows in view exist as elements.
{
  const ROW = 24, IN_VIEW = 30, DEEPEST = 14;
  const tree = $("tree");
  const filters = {
    all: () => true,
    critical: (run) => run.critical,
    failed: (run) => run.error || run.skipped,
    reasks: (run) => run.reasks,
    retries: (run) => run.retries,
    hits: (run) => run.hits,
  };
  let shown = [], flat = false;

  function matches(run, query) {
    if (/^\d[\d,]*$/.test(query) && run.items) {
      const [first, last = first] = run.items.replaceAll(",", "").match(/\d+/g).map(Number);
      const item = Number(query.replaceAll(",", ""));
      return first <= item && item <= last;
    }
    return `${run.name} ${run.items} ${run.error}`.toLowerCase().includes(query);
  }

  function list() {
    const query = $("search").value.trim().toLowerCase(), filter = $("filter").value;
    flat = Boolean(query) || filter !== "all";
    for (const run of runs) run.visible = !run.parent || (run.parent.visible && run.parent.open);
    shown = runs.filter((run) => (flat ? filters[filter](run) && matches(run, query) : run.visible));
    $("shown").textContent = `${number(shown.length)} of ${counted(runs.length, "run")}`;
    $("rows").style.height = `${shown.length * ROW}px`;
    draw();
  }

  function draw() {
    const first = Math.max(0, Math.floor(tree.scrollTop / ROW) - 4);
    const rows = shown.slice(first, first + IN_VIEW).map((run, n) => row(run, first + n));
    $("rows").replaceChildren(...rows);
  }

  const span = (className, ...content) => make("span", className, ...content);

  function row(run, position) {
    const opens = run.branches && !flat;
    const name = span(
      "name",
      span("toggle", opens ? (run.open ? "▾" : "▸") : ""),
      span("title", run.name),
      ...(run.items ? [span("items", run.items)] : []),
      ...tags(run).map(([key, words]) => span(`tag key-${key}`, words)),
    );
    name.style.paddingLeft = `${flat ? 0 : 14 * Math.min(run.depth, DEEPEST)}px`;
    const bar = span(`key-${colour(run)}`);
    bar.style.left = `${(100 * run.began) / whole}%`;
    bar.style.width = `${(100 * (run.ended - run.began)) / whole}%`;
    const figures = [
      duration(run.ended - run.began), number(run.requests), number(run.read + run.written), dollars(run.cost),
    ];
    const element = span("row", name, span("track", bar), ...figures.map((text) => span("", text)));
    element.style.top = `${position * ROW}px`;
    element.dataset.index = run.index;
    return Object.assign(element, {
      id: `run-${run.index}`, role: "treeitem", ariaLevel: run.depth + 1,
      ariaSelected: run === selected, ariaExpanded: opens ? run.open : null,
    });
  }

  function reveal() {
    if (!shown.includes(selected)) {
      $("search").value = "";
      $("filter").value = "all";
      for (let above = selected.parent; above; above = above.parent) above.open = true;
    }
    list();
    const top = shown.indexOf(selected) * ROW;
    tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW - tree.clientHeight));
    draw();
    tree.setAttribute("aria-activedescendant", `run-${selected.index}`);
  }

  function openAll(open) {
    for (const run of runs) run.open = open || !run.parent;
    list();
  }

  tree.onscroll = draw;
  tree.onclick = ({ target }) => {
    const run = runs[target.closest(".row")?.dataset.index];
    if (!run) return;
    if (target.matches(".toggle")) run.open = !run.open;
    select(run);
  };
  tree.onkeydown = (event) => {
    const at = shown.indexOf(selected);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, ArrowLeft: at, ArrowRight: at, Home: 0, End: shown.length - 1 };
    const run = shown[to[event.key]];
    if (!run) return;
    event.preventDefault();
    if (event.key === "ArrowLeft" || event.key === "ArrowRight") run.open = event.key === "ArrowRight";
    select(run);
  };
  $("search").oninput = $("filter").onchange = () => { tree.scrollTop = 0; list(); };
  $("expand").onclick = () => openAll(true);
  $("collapse").onclick = () => openAll(false);
  for (const link of document.querySelectorAll("[data-row]")) {
    link.onclick = () => { select(runs[link.dataset.row]); tree.focus(); };
  }
  addEventListener("choice", reveal);
  list();
}
