"use strict";

// A client is its place in `names`. A round's `parent` and `ms` follow its `clients`, and a root's parent is -1.
const { names, rounds } = JSON.parse(document.getElementById("trees").textContent);
const [number, slider, verdict, drawing, times, outline, roles] = [
  "number", "slider", "verdict", "drawing", "times", "outline", "roles",
].map((id) => document.getElementById(id));

const MAX_STRIP_WIDTH = 4000;
const STRIPS_IN_VIEW = 21;
const MAX_NAMED_LEAVES = 24;
const MAX_LISTED_CHILDREN = 12;

const seconds = (value) => `${value >= 100 ? value.toFixed(0) : Number(value.toPrecision(3))} s`;

// Strings among `content` become text nodes, so a name is never read as markup.
function add(parent, tag, attributes = {}, ...content) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...content);
  return parent.appendChild(element);
}

// By client: each round in which it had a role, with that role.
const held = names.map(() => []);
rounds.forEach((round, i) => {
  const slots = new Set(round.parent);
  round.clients.forEach((client, k) =>
    held[client].push([i, round.parent[k] < 0 ? "root" : slots.has(client) ? "aggregator" : "trainer"]),
  );
  for (const client of round.missed) held[client].push([i, "missed"]);
  for (const client of round.reused) held[client].push([i, "reused"]);
  for (const client of round.failed) held[client].push([i, "failure"]);
});

// Thousands of canvases would stall the page, so a strip gets its own only when it comes near the view.
const strips = new Map([...roles.querySelectorAll(":scope > div")].map((strip, client) => [strip, held[client]]));
const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => paint(entry.target)),
  { root: roles, rootMargin: "400px" },
);

function paint(strip) {
  const canvas = strip.querySelector("canvas") ?? add(strip, "canvas", { height: 1 });
  canvas.width = Math.min(rounds.length, MAX_STRIP_WIDTH);
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(roles)];
  for (const [i, role] of strips.get(strip)) {
    pen.fillStyle = style.getPropertyValue(`--${role}`);
    pen.fillRect(Math.floor((i * canvas.width) / rounds.length), 0, 1, 1);
  }
  nearby.unobserve(strip);
}

function paintRoles() {
  [...strips.keys()].forEach((strip, place) => (place < STRIPS_IN_VIEW ? paint(strip) : nearby.observe(strip)));
}

// The top of the round's tree. That is its root, unless it takes the coordinator to join several, or sites.
function join(round) {
  const path = new Map(round.path);
  const nodes = new Map(round.clients.map((client, k) => [client, {
    name: names[client],
    children: [],
    time: round.ms[k] === null ? null : round.ms[k] / 1000,
    late: path.has(client),
    awaited: client === round.waitedFor,
  }]));
  const [top, sites] = [{ name: "coordinator", role: "place", children: [], time: round.delay, late: true }, new Map()];
  round.clients.forEach((client, k) => {
    const [node, parent, name] = [nodes.get(client), round.parent[k], round.sites[client]];
    if (parent >= 0) return nodes.get(parent).children.push(node);
    node.role = "root";
    if (name === undefined) return top.children.push(node);
    if (!sites.has(name)) {
      sites.set(name, { name: `site ${name}`, role: "place", children: [], time: null, late: false });
      top.children.push(sites.get(name));
    }
    const site = sites.get(name);
    site.children.push(node);
    site.late ||= node.late;
    if (node.time !== null) site.time = Math.max(site.time, node.time);
  });
  return top.children.length !== 1 || sites.size ? top : top.children[0];
}

// The tree's nodes, parents first, each with its depth and its place across the leaves.
function grow(round) {
  const order = [];
  let leaves = 0;
  (function visit(node, parent) {
    order.push(Object.assign(node, { parent, depth: parent ? parent.depth + 1 : 0 }));
    node.role ??= node.children.length ? "aggregator" : "trainer";
    node.children.sort((a, b) => b.late - a.late || b.time - a.time).forEach((child) => visit(child, node));
    node.place = node.children.length ? (node.children[0].place + node.children.at(-1).place) / 2 : leaves++;
    node.below = node.children.reduce((sum, child) => sum + child.below + (child.role !== "place"), 0);
  })(join(round), null);
  return { order, leaves, depth: Math.max(1, ...order.map((node) => node.depth)) };
}

// A small tree goes from left to right with every name. A large one is a disc that names the slowest path.
function draw({ order, leaves, depth }) {
  const small = leaves <= MAX_NAMED_LEAVES;
  const height = small ? Math.max(140, 24 * leaves + 40) : 500;
  for (const node of order) {
    const share = (node.place + 0.5) / leaves;
    const [angle, radius] = [2 * Math.PI * share, (235 * node.depth) / depth];
    node.x = small ? 60 + (320 * node.depth) / depth : 250 - radius * Math.cos(angle);
    node.y = small ? 20 + (height - 40) * share : 250 - radius * Math.sin(angle);
  }
  drawing.replaceChildren();
  drawing.setAttribute("viewBox", `0 0 500 ${height}`);
  const lateLast = [...order].sort((a, b) => a.late - b.late);
  for (const { x, y, parent, late } of lateLast.filter((node) => node.parent)) {
    const middle = (x + parent.x) / 2;
    const bend = small ? `C${middle},${parent.y} ${middle},${y}` : "L";
    add(drawing, "path", { class: late ? "late" : "", d: `M${parent.x},${parent.y} ${bend} ${x},${y}` });
  }
  for (const node of lateLast) {
    const r = node.awaited ? 7 : small || node.late ? 5 : node.children.length ? 3 : 2;
    const dot = node.role === "place"
      ? add(drawing, "rect", { class: "place", x: node.x - 5, y: node.y - 5, width: 10, height: 10 })
      : add(drawing, "circle", { class: node.role + (node.awaited ? " late" : ""), cx: node.x, cy: node.y, r });
    add(dot, "title", {}, node.name);
  }
  for (const node of order.filter((node) => small || node.awaited || !node.parent || (node.role === "place" && node.late))) {
    const beside = !small || !node.children.length;
    const letters = [...node.name];
    const label = letters.length > 17 ? `${letters.slice(0, 8).join("")}…${letters.slice(-8).join("")}` : node.name;
    const above = { x: node.x, y: node.y - 11, "text-anchor": !node.parent && node.role === "place" ? "end" : "middle" };
    const place = beside ? { x: node.x + 11, y: node.y + 4 } : above;
    add(drawing, "text", { class: node.awaited ? "late" : node.role, ...place }, label);
  }
}

function list(into, node, delay, unfolded) {
  const branch = node.children.length ? add(into, "details", unfolded || node.late ? { open: "" } : {}) : null;
  const row = add(branch ?? into, branch ? "summary" : "div", { class: `row ${node.role}${node.late ? " late" : ""}` });
  const label = add(row, "span", { title: node.name, style: `padding-left: ${node.depth}em` });
  add(label, "bdi", {}, node.name);
  if (branch) add(label, "small", {}, ` ${node.below} below`);
  add(row, "i", { style: `width: ${Math.min(100, (100 * node.time) / delay)}%` });
  add(row, "small", {}, node.time === null ? "no notice" : seconds(node.time));
  const shown = unfolded ? node.children.length : MAX_LISTED_CHILDREN;
  for (const child of node.children.slice(0, shown)) list(branch, child, delay, unfolded);
  if (node.children.length > shown) {
    const rest = add(branch, "details");
    const heading = add(rest, "summary", { class: "row" });
    add(heading, "span", { style: `padding-left: ${node.depth + 1}em` }, `${node.children.length - shown} more`);
    for (const child of node.children.slice(shown)) list(rest, child, delay, unfolded);
  }
}

function judge(round) {
  verdict.replaceChildren(`Delay ${seconds(round.delay)}. `);
  if (round.waitedFor >= 0) {
    verdict.append("The round waited for ");
    add(verdict, "bdi", { class: "late" }, names[round.waitedFor]);
    const own = round.arrivals || round.path.length === 1 ? "to train and send" : "to train";
    const task = round.parent.includes(round.waitedFor) ? "after its latest child" : own;
    const added = new Map(round.path).get(round.waitedFor);
    verdict.append(round.trouble ? ". " : `, which took ${seconds(added)} ${task}. `);
  }
  if (round.empty) verdict.append("Too few clients were left to open its masked sum, so the model stayed. ");
  if (round.trouble) verdict.append(`It took ${round.trouble}.`);
}

function show(wanted) {
  const round = rounds[wanted - 1];
  if (!round) return;
  number.value = slider.value = wanted;
  const tree = grow(round);
  draw(tree);
  times.textContent = `When each update ${round.arrivals ? "had arrived" : "was on its way"}, latest first`;
  outline.replaceChildren();
  list(outline, tree.order[0], round.delay, tree.leaves <= MAX_NAMED_LEAVES);
  judge(round);
}

for (const input of [number, slider]) input.addEventListener("input", () => show(Number(input.value)));
document.getElementById("delay").addEventListener("click", (event) => {
  const area = event.target.closest("canvas, figure > svg")?.getBoundingClientRect();
  if (!area) return;
  show(1 + Math.floor(((event.clientX - area.left) / area.width) * rounds.length));
  document.getElementById("tree").scrollIntoView({ block: "nearest" });
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintRoles);
paintRoles();
show(rounds.length);
