// The graph page: a searchable list of entities, and the facts of the one in the URL's fragment.
"use strict";
const PAGE_SIZE = 100; // list items that are rendered at once
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const labels = data.labels.map(([name, hue, kind]) => ({ name, hue, kind, isShown: true }));
const nodes = data.nodes.map(([name, labelIndex, aliases, mentionCount, documentCount], id) => (
  { id, name, label: labels[labelIndex], aliases, mentionCount, documentCount, edges: [] }
));
for (const [headId, label, tailId, isSymmetric, count, evidence] of data.edges) {
  const edge = { head: nodes[headId], label, tail: nodes[tailId], isSymmetric, count, evidence };
  edge.head.edges.push(edge);
  edge.tail.edges.push(edge);
}
const getKindRank = (node) => (
  !node.edges.length ? 3 : { person: 0, date: 2 }[node.label.kind] ?? 1
);
const rankedNodes = nodes.toSorted((left, right) => (
  getKindRank(left) - getKindRank(right) || right.edges.length - left.edges.length
  || right.mentionCount - left.mentionCount
));

/** Return a new element. Strings in `children` become text nodes, never markup. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const isolateText = (text) => createElement("bdi", {}, text);
const createNote = (...children) => createElement("p", { className: "note" }, ...children);
const createLabel = ({ label }) => (
  createElement("span", { className: `label ${label.hue}` }, isolateText(label.name))
);
const formatCount = (count, singular, plural = `${singular}s`) => (
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`
);
const foldText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Append the first page of `items` to `list`, and a button that appends the next page. */
function appendPage(list, items, renderItem, start = 0) {
  const end = start + PAGE_SIZE;
  list.append(...items.slice(start, end).map(renderItem));
  if (end < items.length) {
    const text = `Show more (${(items.length - end).toLocaleString("en")})`;
    const item = createElement("li", {}, createElement("button", {
      className: "chip more",
      onclick() {
        item.remove();
        appendPage(list, items, renderItem, end);
      },
    }, text));
    list.append(item);
  }
  return list;
}

function renderEntityList() {
  const terms = foldText(getElement("search").value).split(/\s+/).filter(Boolean);
  const matches = rankedNodes.filter((node) => node.label.isShown && terms.every((term) => (
    node.searchText ??= foldText([node.name, ...node.aliases].join("\n"))
  ).includes(term)));
  getElement("entities").replaceChildren();
  appendPage(getElement("entities"), matches, (node) => createElement("li", {}, createElement(
    "a", { href: `#${node.id}` }, isolateText(node.name), createLabel(node),
    createElement("span", { className: "count" }, formatCount(node.edges.length, "fact")),
  )));
  getElement("status").textContent = matches.length ? "" : "No entity matches.";
}

function renderEvidence(edge, [documentId, score, dir, parts]) {
  const quote = createElement("blockquote", { dir }, ...parts.map((part) => {
    if (typeof part === "string") return part;
    const { label } = part[0] ? edge.tail : edge.head;
    return createElement("mark", { className: label.hue }, isolateText(part[1]));
  }));
  const caption = createElement("figcaption", {}, isolateText(documentId));
  if (score !== null && edge.count > 1) caption.append(documentId && " · ", score.toFixed(2));
  return createElement("figure", {}, quote, caption);
}

function renderFact(node, edge) {
  const other = edge.head === node ? edge.tail : edge.head;
  const [best, ...remaining] = edge.evidence;
  const header = createElement(
    "header", {}, createElement("a", { href: `#${other.id}` }, isolateText(other.name)),
    createLabel(other), createElement("span", { className: "score" }, best[1]?.toFixed(2) ?? ""),
  );
  const fact = createElement("li", { className: "fact" }, header, renderEvidence(edge, best));
  if (remaining.length) {
    const omittedCount = edge.count - edge.evidence.length;
    fact.append(createElement(
      "details", {}, createElement("summary", {}, formatCount(edge.count - 1, "more statement")),
      ...remaining.map((evidence) => renderEvidence(edge, evidence)),
      omittedCount ? createNote(`${formatCount(omittedCount, "statement")} not shown.`) : "",
    ));
  }
  return fact;
}

/** Return a heading and a list for each relation label, first those with `node` as the head. */
function renderFacts(node) {
  const getScore = (edge) => edge.evidence[0][1] ?? 1;
  const edges = node.edges.toSorted((a, b) => b.count - a.count || getScore(b) - getScore(a));
  const isIncoming = (edge) => edge.tail === node && !edge.isSymmetric;
  const groups = Map.groupBy(edges, (edge) => `${Number(isIncoming(edge))} ${edge.label}`);
  return [...groups.keys()].sort().flatMap((key) => {
    const group = groups.get(key);
    const label = createElement("bdi", { className: "relation-label" }, group[0].label);
    return [
      isIncoming(group[0])
        ? createElement("h2", {}, "… ", label, " ", isolateText(node.name))
        : createElement("h2", {}, label),
      appendPage(createElement("ul", {}), group, (edge) => renderFact(node, edge)),
    ];
  });
}

function renderSelection() {
  const selected = /^#\d+$/.test(location.hash) ? nodes[Number(location.hash.slice(1))] : undefined;
  const node = selected ?? rankedNodes[0];
  document.querySelector(".browser").classList.toggle("has-selection", Boolean(selected));
  if (!node) return;
  for (const link of getElement("entities").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${node.id}` ? "true" : null;
  }
  const aliases = node.aliases.flatMap((alias) => [" · ", isolateText(alias)]).slice(1, 200);
  const [mentions, documents] = [[node.mentionCount, "mention"], [node.documentCount, "document"]];
  getElement("entity").replaceChildren(
    createElement("a", { className: "back", href: "#" }, "← All entities"),
    createElement("h1", {}, isolateText(node.name), createLabel(node)),
    createNote(`${formatCount(...mentions)} in ${formatCount(...documents)}`),
    aliases.length ? createNote("Also written: ", ...aliases) : "",
    ...(node.edges.length ? renderFacts(node) : [createNote("No facts.")]),
  );
}

function updateFilter() {
  renderEntityList();
  document.querySelector(".browser").classList.remove("has-selection"); // a narrow view's list
}

for (const label of labels) {
  const checkbox = createElement("input", { type: "checkbox", checked: true });
  checkbox.onchange = () => {
    label.isShown = checkbox.checked;
    updateFilter();
  };
  getElement("labels").append(
    createElement("label", { className: `chip ${label.hue}` }, checkbox, isolateText(label.name)),
  );
}
getElement("totals").textContent = [
  formatCount(nodes.length, "entity", "entities"),
  formatCount(data.edges.length, "fact"),
  formatCount(data.documentCount, "document"),
].join(" · ");
getElement("search").oninput = updateFilter;
getElement("search").onkeydown = (event) => {
  if (event.key === "Enter") getElement("entities").querySelector("a")?.click();
};
// A link to the current fragment fires no hashchange event.
getElement("entities").onclick = (event) => {
  if (event.target.closest("a")?.hash === location.hash) renderSelection();
};
addEventListener("hashchange", () => {
  renderSelection();
  getElement("entity").focus({ preventScroll: true });
  scrollTo(0, 0);
});
renderEntityList();
renderSelection();
