// The content of a kept tree. Only the chosen sentence's trail and the open merge exist as elements.
{
  const MAP_ROWS = 4, MAP_COLUMNS = 12;
  const { nodes, roots, trails, lost, madeUp } = JSON.parse($("content-data").textContent);
  for (const node of Object.values(nodes)) for (const id of node.parts ?? []) nodes[id].above = node;
  let followed = new Map(), opened = null, mapped = null;

  const stepOf = ({ finished, items }) => `${finished ? "finish" : "merge"} of ${items}`;
  const words = (text) => make("bdi", "", text);
  const mark = (kind, text) => make("span", `mark ${kind}`, text);
  const more = (count, noun) => count > 0 && make("p", "", `This page leaves out ${counted(count, `more ${noun}`)}.`);
  const button = (className, onclick, ...content) => Object.assign(make("button", className, ...content), { onclick });
  const fill = (id, ...content) => $(id).replaceChildren(...content.flat().filter(Boolean));

  // A way to open a node, or only its name if the page had no room for it.
  function link({ id }, text) {
    const go = () => { open(nodes[id]); $("opened").focus(); };
    return nodes[id] ? button("link", go, text) : make("span", "", text);
  }

  function quoted({ quotes = [], moreQuotes }) {
    const blocks = quotes.map(([source, start, end, quote]) => make(
      "blockquote", "", quote && make("q", "", words(quote)),
      make("small", "", words(source), `, characters ${number(start)}–${number(end)}`),
    ));
    return [...blocks, more(moreQuotes, "citation")];
  }

  function wholeValue({ value, sentences }) {
    if (!value) return !sentences.length && make("p", "", "It is empty.");
    const details = make("details", "", make("summary", "", "Whole value"), make("pre", "", value));
    return Object.assign(details, { open: !sentences.length });
  }

  // The final value, and the trail of one of its sentences.

  function drawFinal() {
    const claim = (root, { text }) => {
      const trail = trails[root.id] && Object.hasOwn(trails[root.id], text) ? trails[root.id][text] : null;
      const note = trail?.madeUpAt ? mark("made-up", "made up") : trail && make("small", "", sources(trail));
      const choose = ({ currentTarget }) => follow(trail, currentTarget);
      const element = button(trail?.madeUpAt ? "sentence made-up" : "sentence", choose, note, words(text));
      return Object.assign(element, { ariaPressed: false });
    };
    const sources = (trail) => (trail.sources > 1 ? `${number(trail.sources)} items` : trail.leaves[0].items);
    fill("final", ...roots.map((id) => nodes[id]).map((root) => [
      roots.length > 1 && make("h4", "", link(root, root.items)),
      ...root.sentences.map((sentence) => claim(root, sentence)),
      more(root.moreSentences, "sentence"),
      wholeValue(root),
    ]), more($("final").dataset.parts - roots.length, "part"));
  }

  function follow(trail, chosen) {
    for (const one of $("final").querySelectorAll(".sentence")) one.ariaPressed = one === chosen;
    const steps = trail ? [...trail.merges, ...trail.leaves] : [];
    followed = new Map(steps.map((step) => [step.id, step.texts]));
    fill("trail", trail ? drawTrail(trail) : make("p", "", "This page had no room for its trail. Ask why()."));
    const top = nodes[steps[0]?.id];
    open(opened && followed.has(opened.id) ? opened : top ?? opened ?? nodes[roots[0]]);
  }

  function drawTrail({ merges, passed, leaves, sources, madeUpAt }) {
    const said = (step) => step.texts.map((text) => make("div", "", words(text)));
    const isSame = (step, above) => above && step.texts.join("\n") === above.texts.join("\n");
    const rows = merges.map((step, at) => make(
      "li", "", link(step, `${step.finished ? "Finish" : "Merge"} of ${step.items}`),
      step.id === madeUpAt?.id && mark("made-up", "made up here: no part has it"),
      isSame(step, merges[at - 1]) ? make("small", "", " in the same words") : said(step),
    ));
    if (passed) rows.splice(rows.length / 2, 0, make("li", "", make("span", "", counted(passed, "more merge"))));
    for (const step of leaves) rows.push(make("li", "source", link(step, `Source: ${step.items}`), said(step), quoted(step)));
    return [make("ol", "", rows), more(sources - leaves.length, "source")];
  }

  // The map: a few levels of the tree, each merge as wide as its parts.

  function inMap(top) {
    const shown = new Set();
    let row = [top], width = 1;
    for (let depth = 0; depth < MAP_ROWS && (depth < 2 || width <= MAP_COLUMNS); depth++) {
      for (const node of row) shown.add(node);
      width += row.reduce((sum, node) => sum + Math.max(0, (node.parts?.length ?? 0) - 1), 0);
      row = row.flatMap((node) => (node.parts ?? []).map((id) => nodes[id]));
    }
    return shown;
  }

  function drawMap() {
    const holdsOpened = (top) => {
      const shown = inMap(top);
      return shown.has(opened) && (opened.parts ?? []).every((id) => shown.has(nodes[id]));
    };
    mapped = [mapped, opened.above?.above, opened.above].find((top) => top && holdsOpened(top)) ?? opened;
    const shown = inMap(mapped);
    const branch = (node) => {
      const below = (node.parts ?? []).map((id) => nodes[id]).filter((part) => shown.has(part)).map(branch);
      const choose = () => { open(node); $("map").querySelector("[aria-current=true]").focus(); };
      const cell = button(
        followed.has(node.id) ? "followed" : "", choose, node.items,
        node.lost && mark("lost", `${number(node.lost)} lost`),
        node.madeUp && mark("made-up", `${number(node.madeUp)} made up`),
      );
      cell.ariaCurrent = node === opened;
      const element = make("div", "branch", cell, below.length && make("div", "branches", below));
      element.style.flexGrow = below.reduce((sum, part) => sum + Number(part.style.flexGrow), 0) || 1;
      return element;
    };
    const up = mapped.above ?? (!roots.includes(mapped.id) && nodes[roots[0]]);
    fill("map", up && link(up, `↑ Up to ${up.items}`), branch(mapped));
  }

  // The open merge: its parts beside its result.

  function card(node, title, isPart) {
    const row = (sentence) => {
      const { text, lost = [], moreLost, lostAt } = sentence;
      const isLost = isPart && lost.length > 0, isMadeUp = !isPart && sentence.madeUp;
      const kinds = [isLost && "lost", isMadeUp && "made-up", followed.get(node.id)?.includes(text) && "followed"];
      const originals = isLost ? lost.filter(([, original]) => node.level || original !== text) : [];
      return make(
        "li", ["sentence", ...kinds].filter(Boolean).join(" "),
        isLost && mark("lost", lost.every(([, original]) => original === text) ? "lost here" : "loses a fact"),
        isMadeUp && mark("made-up", "made up here"), words(text),
        originals.map(([item, original]) => make(
          "p", "", original === text ? `From item ${number(item)}` : [`Lost, from item ${number(item)}: `, make("q", "", words(original))],
        )),
        isLost && more(moreLost, "lost fact"),
        !isLost && lostAt && make("p", "", "Lost later, in the ", link(lostAt, stepOf(lostAt))),
        !isPart && quoted(sentence),
      );
    };
    return make(
      "div", "card", make("h4", "", title), make("ul", "", node.sentences.map(row)),
      more(node.moreSentences, "sentence"), wholeValue(node),
    );
  }

  function open(node) {
    opened = node;
    const parts = (node.parts ?? []).map((id) => card(nodes[id], ["Part: ", link(nodes[id], nodes[id].items)], true));
    fill(
      "opened",
      parts.length && [make("div", "parts", parts), Object.assign(make("span", "arrow", "→"), { ariaHidden: true })],
      card(node, `${node.finished ? "Finished" : node.level ? "Merged" : "Leaf"}: ${node.items}`, false),
      !node.parts && make("p", "", "This page had no room for the parts of this merge."),
      more(node.moreParts, "part"),
      node.skipped && make("p", "", `${counted(node.skipped, "skipped item")} gave no part.`),
    );
    drawMap();
  }

  function drawList(id, findings, noun) {
    const rows = findings.map(({ text, merge, item }) => make(
      "tr", "", make("td", "text message", words(text)),
      item !== null && make("td", "text", `from item ${number(item)}`),
      make("td", "text", link(merge, `in the ${stepOf(merge)}`)),
    ));
    $(id)?.append(make("div", "scroll", make("table", "", rows), more($(id).dataset.count - rows.length, noun)));
  }

  drawFinal();
  drawList("lost-list", lost, "lost fact");
  drawList("made-up-list", madeUp, "made-up sentence");
  open(nodes[roots[0]]);
  const first = $("final").querySelector(".sentence");
  if (first) first.click();
  else fill("trail", make("p", "", "The value has no free text, so there is nothing to follow."));
}
