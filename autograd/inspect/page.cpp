// The markup, style and script of the tape's page. Names reach it only as `textContent`, so they stay text.

#include "page.hpp"

namespace reel::detail::tape {
namespace {

constexpr std::string_view kPageBeforeData = R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><title>The tape</title>
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<style>
body { margin: 0; height: 100vh; display: grid; grid-template: auto minmax(0, 1fr) / minmax(0, 3fr) minmax(0, 2fr);
       font: 14px sans-serif; color: #222; background: white }
header { grid-column: 1 / 3; padding: 8px 16px; border-bottom: 1px solid #ccc; line-height: 1.7 }
#slider { width: 100%; margin: 0 }
main, aside { overflow: auto; position: relative }
aside { padding: 0 16px 16px; border-left: 1px solid #ccc; overflow-wrap: anywhere }
svg { position: absolute; width: 90px; fill: none; stroke: #aaa }
path.near { stroke: #b34700; stroke-width: 2.5 }
#rows { margin-left: 90px }
.row { display: grid; grid-template-columns: 56px 1fr 1.3fr 1fr 110px 72px; gap: 0 6px; height: 24px; line-height: 24px;
       padding-left: 4px; cursor: pointer }
.row > * { overflow: hidden; white-space: pre; text-overflow: ellipsis }
.row i { height: 12px; margin-top: 6px; width: 0; background: currentColor }
.source { background: #eef5fb } .later { opacity: .3 } .now { background: #fde9d9 }
.selected { outline: 2px solid #222; outline-offset: -2px }
.usual { color: #777 } .small { color: #0b5cd5; font-weight: bold } .large { color: #d01818; font-weight: bold }
h3 { margin: 16px 0 2px } p { margin: 2px 0; color: #555 }
td { padding: 4px; font: 11px monospace; text-align: right; white-space: nowrap }
.wide td { font-size: 0; width: 18px; height: 14px; padding: 0; outline: 1px solid #eee }
</style>
<header><input id="slider" type="range" min="1" aria-label="Step"><b id="status"></b><br>
&larr; &rarr; step, &uarr; &darr; select. A bar is a gradient's largest magnitude, on a log scale:
<span id="small" class="small"></span>, <span id="large" class="large"></span>.</header>
<main><svg id="arcs"></svg><div id="rows"></div></main><aside id="details"></aside>
<script id="data" type="application/json">)html";

constexpr std::string_view kPageAfterData = R"html(</script>
<script>
"use strict";
const byId = id => document.getElementById(id), slider = byId("slider"), details = byId("details");
const {nodes, turns, tensors, start} = JSON.parse(byId("data").textContent);
const ROW = 24, SMALL = 1e-6, LARGE = 1e3;
let selected = 0;

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent: text, className}));
}
const number = text => Number(text.replace("inf", "Infinity"));
const magnitude = t => Math.max(Math.abs(number(t.min)), Math.abs(number(t.max)));
const title = node => [node.id, node.name, node.call].filter(Boolean).join(" ");

const arcs = [];
byId("arcs").style.height = ROW * nodes.length + "px";
const rows = nodes.map((node, place) => {
  for (const from of node.edges.filter(edge => edge >= 0)) {
    const path = byId("arcs").appendChild(document.createElementNS(byId("arcs").namespaceURI, "path"));
    const top = ROW * (from + 0.5), bottom = ROW * (place + 0.5), x = Math.max(-20, 74 - 18 * Math.log2(place - from));
    path.setAttribute("d", `M90 ${top + 3} C${x} ${top + 3} ${x} ${bottom - 3} 90 ${bottom - 3}`);
    arcs.push({path, from, to: place});
  }
  const row = add(byId("rows"), "div");
  for (const text of [node.id, node.name, node.call, node.shape]) add(row, "span", text).title = text;
  row.onclick = () => show(place);
  return {row, bar: add(row, "i"), size: add(row, "span")};
});

function heatMap(heading, t) {
  const section = add(details, "section");
  add(section, "h3", heading);
  if (!t) return;
  add(section, "p", t.cells ? `${t.shape}, from ${t.min} to ${t.max}` + (t.cut ? `; ${t.cut}` : "") : t.shape);
  const cells = t.cells ? t.cells.split(" ") : [], table = add(section, "table", "", t.columns > 6 ? "wide" : "");
  const scale = Math.max(Number.MIN_VALUE, ...cells.map(number).filter(Number.isFinite).map(Math.abs));
  cells.forEach((text, i) => {
    const cell = add(i % t.columns ? table.lastChild : add(table, "tr"), "td", text), value = number(text);
    cell.title = text;  // A wide table has no room for its numbers.
    const hue = value < 0 ? "70, 140, 230" : "240, 130, 40";
    cell.style.background = Number.isFinite(value) ? `rgba(${hue}, ${0.8 * Math.abs(value) / scale})` : "#f5f";
  });
}

function showBars(grads) {
  const count = {small: 0, usual: 0, large: 0};
  rows.forEach(({bar, size}, place) => {
    const grad = tensors[grads[place]], value = grad?.cells ? magnitude(grad) : null;
    const kind = value === null ? "" : value < SMALL ? "small" : value <= LARGE ? "usual" : "large";
    if (kind) ++count[kind];
    // A full bar spans 1e-12 to 1e6.
    const share = Number.isNaN(value) ? 1 : Math.min(1, Math.max(0.02, (Math.log10(value) + 12) / 18));
    bar.style.width = kind ? 100 * share + "%" : 0;
    bar.className = size.className = kind;
    const text = kind ? value.toExponential(1) : "";
    if (size.textContent !== text) size.textContent = text;
  });
  byId("small").textContent = `${count.small} below ${SMALL.toExponential()}`;
  byId("large").textContent = `${count.large} above ${LARGE} or not finite`;
}

// Draws the slider's step, with the node at `choice` selected, or else the one whose step it is.
function show(choice) {
  const step = slider.valueAsNumber, done = turns.slice(0, Math.max(0, step - nodes.length)), grads = [];
  for (const turn of done) {
    grads[turn.node] = turn.grad;
    for (const gift of turn.gifts) grads[gift.to] = gift.total;
  }
  const now = done.length ? done[done.length - 1].node : step - 1;
  selected = Math.max(0, Math.min(nodes.length - 1, choice ?? now));
  const pass = done.length ? `Backward ${done.length} of ${turns.length}` : `Forward ${step} of ${nodes.length}`;
  byId("status").textContent = `${pass}: ${title(nodes[now])}`;
  rows.forEach(({row}, place) => {
    const marks = {row: true, source: !nodes[place].op, later: place >= step, now: place === now,
                   selected: place === selected};
    row.className = Object.keys(marks).filter(mark => marks[mark]).join(" ");
  });
  for (const {path, from, to} of arcs) path.classList.toggle("near", from === selected || to === selected);
  showBars(grads);

  const node = nodes[selected];
  details.replaceChildren();
  add(details, "h2", title(node));
  if (selected >= step) {
    add(details, "p", "The forward pass has not come this far.");
  } else {
    if (node.value === null) add(details, "p", "Its value is hidden, or no RecordTape saw it.");
    else heatMap("Value", tensors[node.value]);
    if (tensors[grads[selected]]) heatMap("Gradient", tensors[grads[selected]]);
    for (const gift of done.find(turn => turn.node === selected)?.gifts ?? []) {
      heatMap(`Gave to ${nodes[gift.to].id}`, tensors[gift.share]);
    }
    for (const {what, tensor} of node.saved) heatMap(`Saved ${what}`, tensors[tensor]);
  }
  rows[selected].row.scrollIntoView({block: "nearest"});
}

slider.max = nodes.length + turns.length;
slider.value = start;
slider.oninput = () => show();
document.onkeydown = event => {
  const steps = {ArrowLeft: -1, ArrowRight: 1}[event.key], places = {ArrowUp: -1, ArrowDown: 1}[event.key];
  if (!(steps || places) || event.altKey || event.metaKey) return;
  event.preventDefault();  // Otherwise a slider that has the focus would take a step of its own.
  if (steps) slider.value = slider.valueAsNumber + steps;
  show(places && selected + places);
};
show();
</script></html>
)html";

}  // namespace

std::string page_around(std::string_view data) {
  return std::string(kPageBeforeData).append(data).append(kPageAfterData);
}

}  // namespace reel::detail::tape
