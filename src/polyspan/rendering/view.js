// <polyspan-view> contains the articles that html.py renders. It adds the filters, merges the
// articles' relations into one table, and draws connectors for the selected entity or relation.
(() => {
  if (customElements.get("polyspan-view")) return; // a notebook runs this script once per cell

  const ROWS_PER_BATCH = 200;
  const GUTTER_X = 5; // pixels from an article's left edge, inside its padding
  const CORNER_RADIUS = 5;
  const HIGHLIGHT_NAME = "polyspan-evidence";
  const KEY_STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };

  const formatCount = (count) => count.toLocaleString("en");

  /** Return a `tag` element with `properties` and `children`. String children become text. */
  function createElement(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  function createSvgElement(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  /** Return the entities and relations of `article`, each with the element that displays it. */
  function parseArticle(article, documentIndex) {
    const parseAnnotation = (element, index) => {
      const { label, score } = element.dataset;
      return { element, article, documentIndex, index, label, score: Number(score ?? 1) };
    };
    const entitiesByIndex = new Map();
    for (const mark of article.querySelectorAll("mark")) {
      const index = Number(mark.dataset.index);
      entitiesByIndex.set(index, { ...parseAnnotation(mark, index), relations: [] });
    }
    const relations = [...article.querySelectorAll("tbody tr")].map((row, index) => {
      const head = entitiesByIndex.get(Number(row.dataset.head));
      const tail = entitiesByIndex.get(Number(row.dataset.tail));
      const relation = { ...parseAnnotation(row, index), head, tail };
      for (const entity of new Set([head, tail])) entity.relations.push(relation);
      return relation;
    });
    return { entities: [...entitiesByIndex.values()], relations };
  }

  /** Return the DOM range of the code points from `start` to `end` in the text of `container`. */
  function createTextRange(container, start, end) {
    const range = new Range();
    const walker = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
    let offset = 0;
    while (offset < end && walker.nextNode()) {
      const node = walker.currentNode;
      const characters = [...node.data];
      const toUtf16 = (target) => characters.slice(0, target - offset).join("").length;
      if (offset <= start && start < offset + characters.length) {
        range.setStart(node, toUtf16(start));
      }
      if (end <= offset + characters.length) range.setEnd(node, toUtf16(end));
      offset += characters.length;
    }
    return range;
  }

  /**
   * Return the [x, y] viewport points of a polyline from the mark `head` to the mark `tail`.
   * It runs between the lines of text and along `gutterX`, so it crosses no text.
   */
  function routeConnector(head, tail, lineHeight, gutterX) {
    const [headBoxes, tailBoxes] = [head, tail].map((mark) => [...mark.getClientRects()]);
    const isBelow = (lower, upper) => lower.top - upper.top > lineHeight / 2;
    // A side is -1 for the top edge of a box, and 1 for its bottom edge.
    let [headBox, headSide, tailBox, tailSide] = [headBoxes[0], -1, tailBoxes[0], -1];
    if (isBelow(tailBox, headBoxes.at(-1))) [headBox, headSide] = [headBoxes.at(-1), 1];
    else if (isBelow(headBox, tailBoxes.at(-1))) [tailBox, tailSide] = [tailBoxes.at(-1), 1];

    // Outgoing and incoming connectors attach at different points of a mark.
    const getStub = (box, side, widthFraction) => {
      const [x, middle] = [box.left + box.width * widthFraction, box.top + box.height / 2];
      return [box.height, lineHeight].map((height) => [x, middle + (side * height) / 2]);
    };
    const [start, headGap] = getStub(headBox, headSide, 0.6);
    const [end, tailGap] = getStub(tailBox, tailSide, 0.4);
    if (Math.abs(headGap[1] - tailGap[1]) < lineHeight / 2) {
      return [start, headGap, [tailGap[0], headGap[1]], end];
    }
    return [start, headGap, [gutterX, headGap[1]], [gutterX, tailGap[1]], tailGap, end];
  }

  /** Return the SVG paths of the rounded polyline through `points`, and of its arrowhead. */
  function createArrow(points) {
    const stepTowards = ([x, y], [targetX, targetY]) => {
      const fraction = Math.min(0.5, CORNER_RADIUS / Math.hypot(targetX - x, targetY - y));
      return [x + (targetX - x) * fraction, y + (targetY - y) * fraction];
    };
    const corners = points.slice(1, -1).map((corner, index) => {
      const [previous, next] = [points[index], points[index + 2]];
      return `L${stepTowards(corner, previous)} Q${corner} ${stepTowards(corner, next)}`;
    });
    const [lastCorner, end] = points.slice(-2);
    const height = 4 * Math.sign(lastCorner[1] - end[1]);
    return [
      createSvgElement("path", { class: "connector", d: ["M", points[0], ...corners, "L", end].join(" ") }),
      createSvgElement("path", { class: "arrowhead", d: `M${end} l-2.5,${height} h5 z` }),
    ];
  }

  /** The filter controls. `onChange` is called after the user changes one of them. */
  class Filters {
    #checkboxes = new Map(); // by entity label
    #buttons = new Map(); // by relation label; the key null is the "All" button
    #selectedRelationLabels = new Set(); // empty selects every label
    #slider = createElement("input", {
      type: "range", max: 1, step: 0.05, value: 0, ariaLabel: "Minimum score",
    });
    #sliderValue = createElement("span", { className: "count" });
    #counts = createElement("output", { className: "counts" });

    constructor(entities, relations, onChange) {
      const groupByLabel = (annotations) =>
        [...Map.groupBy(annotations, ({ label }) => label)].sort(([a], [b]) => a.localeCompare(b));
      const createCaption = (text) => [
        createElement("bdi", {}, text), " ", createElement("span", { className: "count" }),
      ];
      const createGroup = (name, controls) => createElement(
        "div", { className: "filter", role: "group", ariaLabel: name, hidden: !controls.length },
        createElement("span", { className: "filter-name" }, name), ...controls,
      );

      const entityChips = groupByLabel(entities).map(([label, [{ element }]]) => {
        const checkbox = createElement("input", { type: "checkbox", checked: true });
        this.#checkboxes.set(label, checkbox);
        const className = `chip ${element.className}`; // the label's hue
        return createElement("label", { className }, checkbox, ...createCaption(label));
      });
      const relationLabels = groupByLabel(relations).map(([label]) => label);
      for (const label of relations.length ? [null, ...relationLabels] : []) {
        const onclick = (event) => {
          const labels = this.#selectedRelationLabels;
          const isAdditive = label !== null && (event.shiftKey || event.ctrlKey || event.metaKey);
          const isDeselected = labels.has(label) && (isAdditive || labels.size === 1);
          if (!isAdditive) labels.clear();
          if (isDeselected) labels.delete(label);
          else if (label !== null) labels.add(label);
          onChange();
        };
        const title = label === null ? "" : "Show only this label. Shift+click selects several.";
        const properties = { type: "button", className: "chip", title, onclick };
        this.#buttons.set(label, createElement("button", properties, ...createCaption(label ?? "All")));
      }
      this.element = createElement(
        "div", { className: "filters", oninput: onChange },
        createGroup("Entities", entityChips),
        createGroup("Relations", [...this.#buttons.values()]),
        createGroup("Score ≥", [this.#slider, this.#sliderValue, this.#counts]),
      );
      this.element.hidden = !entities.length;
    }

    /** Set `isIncluded` on each of `entities` and `relations`, and update the displayed counts. */
    apply(entities, relations) {
      const minScore = this.#slider.valueAsNumber;
      const selectedLabels = this.#selectedRelationLabels;
      const filterAnnotations = (annotations, includesLabel) => {
        const counts = new Map(); // by label, above minScore; the key null is the total
        let includedCount = 0;
        for (const annotation of annotations) {
          const passesScore = !minScore || annotation.score >= minScore;
          for (const key of passesScore ? [annotation.label, null] : []) {
            counts.set(key, (counts.get(key) ?? 0) + 1);
          }
          annotation.isIncluded = passesScore && includesLabel(annotation.label);
          includedCount += annotation.isIncluded;
        }
        const total = includedCount < annotations.length ? ` of ${formatCount(annotations.length)}` : "";
        return [counts, formatCount(includedCount) + total];
      };
      // A relation is filtered by its own label and score only, never by those of its arguments.
      const [entityCounts, entitySummary] =
        filterAnnotations(entities, (label) => this.#checkboxes.get(label).checked);
      const [relationCounts, relationSummary] =
        filterAnnotations(relations, (label) => !selectedLabels.size || selectedLabels.has(label));

      for (const [label, checkbox] of this.#checkboxes) {
        checkbox.parentElement.lastChild.textContent = formatCount(entityCounts.get(label) ?? 0);
      }
      for (const [label, button] of this.#buttons) {
        button.lastChild.textContent = formatCount(relationCounts.get(label) ?? 0);
        button.ariaPressed = label === null ? !selectedLabels.size : selectedLabels.has(label);
      }
      this.#sliderValue.textContent = minScore.toFixed(2);
      this.#counts.value = `Entities: ${entitySummary}. Relations: ${relationSummary}.`;
    }
  }

  /** The table of all documents' relations. Its button "Show all relations" calls `onShowAll`. */
  class RelationTable {
    #relations = [];
    #title = createElement("summary");
    #body = createElement("tbody");
    #moreButton = createElement("button", { type: "button", className: "chip" });
    #allButton = createElement("button", { type: "button", className: "chip" }, "Show all relations");
    #scroller = createElement("div", { className: "scroller" });
    #hasSeveralDocuments;
    #hasSourceColumn;

    constructor(relations, hasSeveralDocuments, onShowAll) {
      this.#hasSeveralDocuments = hasSeveralDocuments;
      this.#hasSourceColumn =
        hasSeveralDocuments || relations.some(({ element }) => element.dataset.page);
      const header = relations[0].element.closest("table").tHead;
      if (this.#hasSourceColumn) {
        header.rows[0].append(createElement("th", { className: "source" }, "Source"));
      }
      this.#allButton.onclick = onShowAll;
      this.#moreButton.onclick = () => {
        const firstNewIndex = this.#body.rows.length;
        this.#appendRows();
        this.#body.rows[firstNewIndex].focus();
      };
      this.#scroller.append(
        createElement("table", { ariaLabel: "Relations" }, header, this.#body),
        this.#moreButton, this.#allButton,
        createElement("p", {}, "Select a row for its evidence, or an entity for its relations."),
      );
      this.element = createElement(
        "details", { className: "relations", open: true }, this.#title, this.#scroller,
      );
    }

    /** List `relations`, which are those of `entity` if it is given. */
    showRelations(relations, entity) {
      const name = entity ? [" of ", createElement("bdi", {}, entity.element.textContent)] : [];
      this.#title.replaceChildren("Relations", ...name, ` (${formatCount(relations.length)})`);
      this.#allButton.hidden = !entity;
      this.#relations = relations;
      this.#body.replaceChildren();
      this.#appendRows();
      this.#scroller.scrollTop = 0;
      if (relations.length) relations[0].element.tabIndex = 0;
    }

    focus() {
      this.#title.focus({ preventScroll: true });
    }

    #appendRows() {
      const start = this.#body.rows.length;
      for (const relation of this.#relations.slice(start, start + ROWS_PER_BATCH)) {
        const row = relation.element;
        row.tabIndex = -1;
        if (this.#hasSourceColumn && !row.querySelector(".source")) {
          row.append(this.#createSourceCell(relation));
        }
        this.#body.append(row);
      }
      const remainingCount = this.#relations.length - this.#body.rows.length;
      this.#moreButton.hidden = !remainingCount;
      this.#moreButton.textContent = `Show more (${formatCount(remainingCount)} remaining)`;
    }

    #createSourceCell({ element, article, documentIndex }) {
      const name = article.querySelector("h2")?.textContent ?? `#${documentIndex + 1}`;
      const page = element.dataset.page && `p. ${element.dataset.page}`;
      const title = [page, this.#hasSeveralDocuments && name].filter(Boolean).join(", ");
      return createElement("td", { className: "source", title }, title);
    }
  }

  class View extends HTMLElement {
    #documents = null;
    #entities; // of all documents, in text order
    #relations;
    #annotationsByElement = new Map();
    #filters;
    #table = null;
    #entityTabStop = null; // the text is one tab stop; the arrow keys move between its entities
    #selection = null; // an entity or a relation
    #connectors = createSvgElement("svg", { "aria-hidden": true });

    connectedCallback() {
      const initialize = () => this.#initialize();
      // The parser connects this element before its children.
      if (document.readyState === "loading") addEventListener("DOMContentLoaded", initialize);
      else queueMicrotask(initialize);
    }

    /** Read the child articles and add the controls. Later calls do nothing. */
    #initialize() {
      if (this.#documents || this.querySelector(".columns")) return;
      const articles = [...this.querySelectorAll("article")];
      this.#documents = articles.map(parseArticle);
      this.#entities = this.#documents.flatMap(({ entities }) => entities);
      this.#relations = this.#documents.flatMap(({ relations }) => relations);
      for (const annotation of [...this.#entities, ...this.#relations]) {
        this.#annotationsByElement.set(annotation.element, annotation);
        annotation.element.tabIndex = -1;
      }

      this.#filters = new Filters(this.#entities, this.#relations, () => this.#applyFilters());
      const documentList = createElement("div", { className: "documents" });
      const columns = createElement("div", { className: "columns" }, documentList);
      if (this.#relations.length) {
        this.#table = new RelationTable(this.#relations, articles.length > 1, () => {
          this.#clearSelection();
          this.#table.focus();
        });
        columns.append(this.#table.element);
      }
      for (const article of articles) {
        article.querySelector("table")?.remove();
        documentList.append(article);
      }
      this.replaceChildren(this.#filters.element, columns);
      this.#applyFilters();

      columns.addEventListener("focusin", (event) => this.#selectTarget(event));
      columns.addEventListener("click", (event) => this.#selectTarget(event));
      columns.addEventListener("keydown", (event) => this.#handleKey(event));
      new ResizeObserver(() => this.#drawConnectors()).observe(documentList);
    }

    /**
     * Return `records`, one per article, with only the annotations that pass the filters.
     * An excluded entity is kept if it is an argument of an included relation.
     */
    filterRecords(records) {
      return records.map((record, documentIndex) => {
        const { entities, relations } = this.#documents[documentIndex];
        const keptIndices = entities
          .filter((entity) => entity.isIncluded || getIncluded(entity.relations).length)
          .map(({ index }) => index)
          .sort((a, b) => a - b);
        const newIndices = new Map(keptIndices.map((index, newIndex) => [index, newIndex]));
        const keptRelations = getIncluded(relations).map(({ index, head, tail }) => ({
          ...record.relations[index],
          head: newIndices.get(head.index),
          tail: newIndices.get(tail.index),
        }));
        return {
          ...record,
          entities: record.entities && keptIndices.map((index) => record.entities[index]),
          relations: record.relations && keptRelations,
        };
      });
    }

    #applyFilters() {
      this.#filters.apply(this.#entities, this.#relations);
      for (const { element, isIncluded, relations } of this.#entities) {
        element.classList.toggle("excluded", !isIncluded);
        element.classList.toggle("argument", getIncluded(relations).length > 0);
      }
      this.#setEntityTabStop(this.#entities.find(({ isIncluded }) => isIncluded));
      this.#clearSelection();
    }

    #setEntityTabStop(entity) {
      if (this.#entityTabStop) this.#entityTabStop.element.tabIndex = -1;
      this.#entityTabStop = entity;
      if (entity) entity.element.tabIndex = 0;
    }

    #findAnnotation({ target }) {
      return this.#annotationsByElement.get(target.closest("mark, tbody tr"));
    }

    #clearSelection() {
      this.#setSelection(null);
      this.#table?.showRelations(getIncluded(this.#relations));
    }

    #selectTarget(event) {
      const annotation = this.#findAnnotation(event);
      if (!annotation) {
        if (this.#selection && event.target.closest("article")) this.#clearSelection();
        return;
      }
      // Scrolling between mousedown and mouseup would move the row from under the pointer.
      if (event.type === "focusin" && !event.target.matches(":focus-visible")) return;
      this.#setSelection(annotation);
      if (annotation.head) {
        annotation.element.parentElement.querySelector("[tabindex='0']").tabIndex = -1;
        annotation.element.tabIndex = 0;
        this.#showEvidence(annotation);
      } else {
        this.#setEntityTabStop(annotation);
        const relations = getIncluded(annotation.relations);
        if (relations.length) this.#table.showRelations(relations, annotation);
        else this.#table?.showRelations(getIncluded(this.#relations));
      }
    }

    #setSelection(annotation) {
      for (const mark of this.querySelectorAll("mark.selected")) mark.classList.remove("selected");
      this.#selection?.element.removeAttribute("aria-current");
      CSS.highlights?.delete(HIGHLIGHT_NAME);
      this.#selection = annotation;
      annotation?.element.setAttribute("aria-current", true);
      for (const { head, tail } of this.#getSelectedRelations()) {
        for (const { element } of [head, tail]) element.classList.add("selected");
      }
      this.#drawConnectors();
    }

    #getSelectedRelations() {
      return this.#selection ? getIncluded(this.#selection.relations ?? [this.#selection]) : [];
    }

    #showEvidence({ element, article, head, tail }) {
      const text = article.querySelector(".text");
      const ranges = JSON.parse(element.dataset.evidence).map((span) => createTextRange(text, ...span));
      CSS.highlights?.set(HIGHLIGHT_NAME, new Highlight(...ranges));
      // If the arguments are far apart, show the one in the evidence, and the tail if both are.
      const isInEvidence = (entity) => ranges.some((range) => range.intersectsNode(entity.element));
      const entities = isInEvidence(head) && !isInEvidence(tail) ? [tail, head] : [head, tail];
      for (const entity of entities) entity.element.scrollIntoView({ block: "nearest" });
    }

    #drawConnectors() {
      const relations = this.#getSelectedRelations();
      this.#connectors.remove();
      if (!relations.length || !this.checkVisibility()) return;
      const { article } = this.#selection;
      const { left, top } = article.getBoundingClientRect();
      const lineHeight = parseFloat(getComputedStyle(article.querySelector(".text")).lineHeight);
      const originTop = top + article.clientTop;
      const paths = relations.flatMap(({ head, tail }) => {
        const points = routeConnector(head.element, tail.element, lineHeight, left + GUTTER_X);
        return createArrow(points.map(([x, y]) => [x - left, y - originTop]));
      });
      this.#connectors.replaceChildren(...paths);
      article.append(this.#connectors);
    }

    #handleKey(event) {
      const annotation = this.#findAnnotation(event);
      const step = KEY_STEPS[event.key];
      if (!annotation || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
      if (event.key === "Escape") {
        this.#clearSelection();
        if (annotation.head) this.#table.focus();
      } else if (event.key === "Enter" && annotation.head) {
        annotation.head.element.focus();
      } else if (event.key === "Enter" && getIncluded(annotation.relations).length) {
        this.#selectTarget(event);
        this.#table.element.open = true;
        getIncluded(annotation.relations)[0].element.focus();
      } else if (step && annotation.head) {
        annotation.element[step > 0 ? "nextElementSibling" : "previousElementSibling"]?.focus();
      } else if (step) {
        const entities = this.#entities.filter((entity) => entity.isIncluded || entity === annotation);
        entities[entities.indexOf(annotation) + step]?.element.focus();
      } else {
        return;
      }
      event.preventDefault();
      event.stopPropagation(); // notebooks bind the same keys
    }
  }

  function getIncluded(annotations) {
    return annotations.filter(({ isIncluded }) => isIncluded);
  }

  customElements.define("polyspan-view", View);
})();
