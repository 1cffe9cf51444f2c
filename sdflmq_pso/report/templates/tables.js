"use strict";

for (const box of document.querySelectorAll("[data-filters]")) {
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    for (const row of document.querySelectorAll(box.dataset.filters)) {
      row.hidden = !row.dataset.name.toLowerCase().includes(wanted);
    }
  });
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    const { compare } = new Intl.Collator(undefined, { numeric: true });
    const value = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? cell.textContent;
    };
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => sign * (value(a) - value(b) || compare(value(a), value(b)))));
  });
}
