"use strict";

const MOST_LISTED = 12;

// Case and the mark that starts a word play no part in a search.
const bare = (text) => text.normalize("NFKC").replaceAll("▁", "").trim().toLowerCase();

function enableSearch(tree) {
  const input = tree.querySelector("input");
  const output = tree.querySelector("output");
  const tokens = [...tree.querySelectorAll(".leaf bdi")].map((node) => ({ node, text: bare(node.textContent) }));
  let opened = [];

  function reveal(node) {
    node.classList.add("found");
    for (let parent = node.closest("details"); parent; parent = parent.parentElement.closest("details")) {
      if (!parent.open) opened.push(parent);
      parent.open = true;
    }
  }

  function link(node) {
    const anchor = document.createElement("a");
    anchor.href = "#";
    anchor.textContent = `${node.textContent} is in leaf ${node.closest(".leaf").dataset.leaf}`;
    anchor.addEventListener("click", (event) => {
      event.preventDefault();
      node.scrollIntoView({ block: "center" });
    });
    return anchor;
  }

  input.addEventListener("input", () => {
    for (const details of opened) details.open = false;
    for (const node of tree.querySelectorAll(".found")) node.classList.remove("found");
    opened = [];
    output.replaceChildren();
    const wanted = bare(input.value);
    if (!wanted) return;
    const equal = tokens.filter(({ text }) => text === wanted);
    const found = equal.length ? equal : tokens.filter(({ text }) => text.includes(wanted));
    for (const { node } of found.slice(0, MOST_LISTED)) {
      reveal(node);
      output.append(link(node), ". ");
    }
    if (found.length > MOST_LISTED) output.append(`${found.length - MOST_LISTED} more tokens contain it.`);
    if (!found.length) {
      const advice = /\s/.test(wanted) ? "Type one word at a time." : "A rare word may be in it as pieces.";
      output.append(`None of the tree's ${tokens.length} tokens contains it. ${advice}`);
    }
  });
}

// Browsers refuse to download a long data: address, so a link gets a blob when it is first used.
function enableDownload(anchor) {
  const toBlob = () => {
    const bytes = Uint8Array.from(atob(anchor.href.split(",")[1]), (character) => character.charCodeAt(0));
    anchor.href = URL.createObjectURL(new Blob([bytes], { type: "text/csv" }));
  };
  anchor.addEventListener("click", toBlob, { once: true });
}

// For browsers whose style sheets cannot open a closed part.
function openAllWhilePrinting() {
  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...document.querySelectorAll("details:not([open])")];
    for (const details of closed) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of closed) details.open = false;
  });
}

document.querySelectorAll(".tree").forEach(enableSearch);
document.querySelectorAll("a[download]").forEach(enableDownload);
openAllWhilePrinting();
