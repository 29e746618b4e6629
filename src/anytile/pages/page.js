"use strict";

const NONE = -1, COLOURS = 8, PROGRAMS_IN_A_ROW = 32;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const number = (x) => x.toLocaleString("en");
const range = (first, end) => (end - first > 1 ? `${number(first)} to ${number(end - 1)}` : number(first));
const bit = (bits, i) => bits !== undefined && (bits[i >> 3] >> (7 - (i & 7))) & 1;

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

async function inflated(text) {
  const bytes = Uint8Array.from(atob(text), (x) => x.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// For each cell, the first and the last of the groups whose planes have it, or NONE.
function ownersOf(bits, cells) {
  const first = new Int32Array(cells).fill(NONE), last = first.slice();
  bits?.forEach((byte, at) => {
    for (let i = 8 * at; byte && i < 8 * at + 8; i++) {
      if (!bit(bits, i)) continue;
      last[i % cells] = Math.floor(i / cells);
      if (first[i % cells] === NONE) first[i % cells] = last[i % cells];
    }
  });
  return [first, last];
}

// A captioned canvas of cells, which tells `point` the cell under the pointer, or null.
class Panel {
  constructor(parent, name, caption, columns, rows, point) {
    const figure = element(parent, "figure"), text = element(figure, "figcaption");
    element(text, "b", name);
    element(text, "span", caption, "dim");
    const most = Math.max(columns, rows), side = Math.max(4, Math.min(20, Math.floor((most > 40 ? 270 : 380) / most)));
    [this.width, this.height] = [columns, rows].map((n) => Math.max(side, Math.min(20, Math.floor(64 / n))));
    const canvas = (this.canvas = element(figure, "canvas"));
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", name);
    canvas.style.width = `${columns * this.width}px`;
    canvas.width = 2 * columns * this.width;
    canvas.height = 2 * rows * this.height;
    this.pen = canvas.getContext("2d");
    this.pen.scale(2, 2);
    const along = (offset, size, count) => Math.max(0, Math.min(Math.floor((offset / size) * count), count - 1));
    canvas.onpointermove = canvas.onpointerdown = (event) =>
      point([along(event.offsetX, canvas.clientWidth, columns), along(event.offsetY, canvas.clientHeight, rows)]);
    canvas.onpointerleave = (event) => event.pointerType === "touch" || point(null);
  }

  clear() {
    this.pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
  }

  fill(x, y, style, alpha = 1, size = 1) {
    const gap = Math.min(this.width, this.height) > 6 ? 1 : 0;
    const [width, height] = [this.width - gap, this.height - gap];
    Object.assign(this.pen, { fillStyle: style, globalAlpha: alpha });
    const [left, top] = [x * this.width + ((1 - size) * width) / 2, y * this.height + ((1 - size) * height) / 2];
    this.pen.fillRect(left, top, size * width, size * height);
  }
}

// The programs of a launch. A grid of one axis is cut into rows.
class GridPanel {
  constructor(view) {
    const { grid, groups } = view;
    this.view = view;
    this.columns = groups.rows === 1 ? Math.min(groups.columns, PROGRAMS_IN_A_ROW) : groups.columns;
    const rows = Math.ceil(view.count / this.columns), each = groups.width * groups.height;
    const caption = `grid ${view.sizes(grid).map(number).join(" × ")}${each > 1 ? `, ${number(each)} to a cell` : ""}`;
    this.panel = new Panel(view.panels, "programs", caption, this.columns, rows, (at) =>
      this.choose(at ? at[1] * this.columns + at[0] : NONE),
    );
    const canvas = this.panel.canvas;
    canvas.tabIndex = 0;
    canvas.onblur = () => this.choose(NONE);
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns }[event.key];
      if (!step) return;
      event.preventDefault();
      this.choose(view.lit.length ? Math.max(0, Math.min(view.lit[0] + step, view.count - 1)) : 0);
    };
  }

  choose(group) {
    const isReal = group >= 0 && group < this.view.count;
    this.view.light(isReal ? [group] : [], isReal ? this.view.nameOf(group) : "");
  }

  draw(palette) {
    const lit = new Set(this.view.lit);
    this.panel.clear();
    for (let group = 0; group < this.view.count; group++) {
      const alpha = !lit.size || lit.has(group) ? 1 : 0.2;
      this.panel.fill(group % this.columns, Math.floor(group / this.columns), palette.of(group), alpha);
    }
  }
}

// What the programs read of an array, or what they write. Row 0 of its cells is before the array.
class ArrayPanel {
  constructor(view, array, action) {
    Object.assign(this, { view, array, action, bits: array.layers[action], cells: array.rows * array.columns });
    [this.owners, this.lastOwners] = ownersOf(this.bits, this.cells);
    [this.masked] = ownersOf(array.layers.masked, this.cells);
    const shown = (this.shown = [...this.owners.keys()].filter(
      (cell) => this.isInside(cell) || this.owners[cell] !== NONE || this.masked[cell] !== NONE,
    ));
    this.top = Math.floor(shown[0] / array.columns);
    const rows = Math.floor(shown.at(-1) / array.columns) - this.top + 1;
    const columns = Math.max(...shown.map((cell) => cell % array.columns)) + 1;
    const block = array.is_wrapped ? [array.cell_width] : this.turned([array.cell_height, array.cell_width]);
    const scale = array.cell_width * array.cell_height > 1 ? `, ${block.map(number).join(" × ")} to a cell` : "";
    const caption = (array.shape.map(number).join(" × ") || "one element") + scale;
    this.panel = new Panel(view.panels, `${array.name}, ${action}`, caption, ...this.turned([columns, rows]), (at) =>
      this.point(at && this.turned(at)),
    );
  }

  turned(pair) {
    return this.array.is_transposed ? [pair[1], pair[0]] : pair;
  }

  // The row and the column of a cell's first element.
  corner(cell) {
    const { columns, cell_height, cell_width } = this.array;
    return [(Math.floor(cell / columns) - 1) * cell_height, (cell % columns) * cell_width];
  }

  isInside(cell) {
    const [row, column] = this.corner(cell), { width, pitch, step, span } = this.array;
    return row >= 0 && column < width && row * pitch + column * step < span;
  }

  has(layer, cell) {
    return this.owners[cell] !== NONE && bit(this.array.layers[layer], cell);
  }

  placeOf(cell) {
    const array = this.array, [row, column] = this.corner(cell);
    if (row < 0) return `before ${array.name}`;
    const end = (first, size, limit) => (first < limit ? Math.min(first + size, limit) : first + size);
    if (array.is_wrapped) {
      const first = row * array.width + column;
      return `${array.name}[${range(first, end(first, array.cell_width, Math.ceil(array.span / array.step)))}]`;
    }
    const [rows, columns] = this.turned([
      range(row, end(row, array.cell_height, array.height)),
      range(column, end(column, array.cell_width, array.width)),
    ]);
    return `${array.name}, row ${rows}, column ${columns}`;
  }

  point(at) {
    if (!at) return this.view.light([], "");
    const cell = (at[1] + this.top) * this.array.columns + at[0], view = this.view;
    const groups = [...Array(view.count).keys()].filter((group) => bit(this.bits, group * this.cells + cell));
    const first = groups.length ? view.nameOf(groups[0]) : "no program";
    const marks = [
      this.masked[cell] !== NONE && "masked lanes point here",
      this.has("out_of_bounds", cell) && "out of bounds",
      this.has("racing", cell) && "racing",
    ];
    const others = groups.length === 2 ? ` and ${view.nameOf(groups[1])}` : groups.length > 2 ? " and others" : "";
    view.light(groups, [`${this.placeOf(cell)}: ${this.action} by ${first}${others}`, ...marks].filter(Boolean).join("; "));
  }

  draw(palette) {
    const { lit } = this.view, only = lit.length === 1 ? lit[0] : NONE;
    this.panel.clear();
    for (const cell of this.shown) {
      const at = this.turned([cell % this.array.columns, Math.floor(cell / this.array.columns) - this.top]);
      const isLit = (bits) => only === NONE || bit(bits, only * this.cells + cell);
      const isOwn = only !== NONE && isLit(this.bits), alpha = isLit(this.bits) ? 1 : 0.15;
      const [first, last] = isOwn ? [only, only] : [this.owners[cell], this.lastOwners[cell]];
      const fault = this.has("out_of_bounds", cell) ? palette.outside : this.has("racing", cell) && palette.racing;
      if (this.isInside(cell)) this.panel.fill(...at, palette.untouched);
      if (first !== NONE) this.panel.fill(...at, fault || (first === last ? palette.of(first) : palette.several), alpha);
      // A tint shows where one set of programs ends and the next begins.
      if (first !== last && !fault) this.panel.fill(...at, palette.tint(first, last), 0.25 * alpha);
      if (this.masked[cell] !== NONE) this.panel.fill(...at, palette.masked, isLit(this.array.layers.masked) ? 1 : 0.15, 0.4);
    }
  }
}

// The pictures of one launch.
class View {
  constructor(root, { grid, groups, arrays }) {
    Object.assign(this, { grid, groups, count: groups.columns * groups.rows, lit: [] });
    this.panels = root.querySelector(".panels");
    this.status = root.querySelector(".status");
    this.invitation = this.status.textContent;
    this.parts = [new GridPanel(this)];
    for (const array of arrays) {
      const actions = ["read", "written"].filter((x) => x in array.layers);
      for (const action of actions.length ? actions : ["read"]) this.parts.push(new ArrayPanel(this, array, action));
    }
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    this.draw();
  }

  // Those of a program's coordinates that the grid has.
  sizes(three) {
    return three.slice(0, this.grid[2] > 1 ? 3 : this.grid[1] > 1 ? 2 : 1);
  }

  nameOf(group) {
    const { width, height, columns } = this.groups, [across, down, deep] = this.grid;
    const [x, y] = [(group % columns) * width, Math.floor(group / columns) * height];
    const [first, last] = [[x, y], [Math.min(x + width, across) - 1, Math.min(y + height, down * deep) - 1]].map(([x, y]) => {
      const place = this.sizes([x, y % down, Math.floor(y / down)]);
      return place.length > 1 ? `(${place.join(", ")})` : number(x);
    });
    return first === last ? `program ${first}` : `programs ${first} to ${last}`;
  }

  light(groups, text) {
    this.status.textContent = text || this.invitation;
    if (String(groups) === String(this.lit)) return;
    this.lit = groups;
    this.draw();
  }

  draw() {
    const colours = Array.from({ length: COLOURS }, (_, i) => colour(`c${i}`)), columns = this.parts[0].columns;
    const palette = { of: (group) => colours[((group % columns) + 3 * Math.floor(group / columns)) % COLOURS] };
    palette.tint = (first, last) => colours[((31 * first + 17 * last) % 97) % COLOURS];
    for (const name of ["untouched", "several", "masked", "outside", "racing"]) palette[name] = colour(name);
    for (const part of this.parts) part.draw(palette);
  }
}

async function show(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  for (const { layers } of data.arrays) for (const name in layers) layers[name] = await inflated(layers[name]);
  new View(root, data);
}

// A link to a fragment would leave a page that is embedded in a frame.
for (const button of document.querySelectorAll("[data-shows]")) {
  button.onclick = () => document.getElementById(button.dataset.shows).scrollIntoView();
}
(async () => {
  for (const root of document.querySelectorAll(".pictures")) await show(root);
  document.body.dataset.ready = "";
})();
