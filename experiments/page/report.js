"use strict";

const MOST_LISTED = 12;

const WORD_START = "▁";

// Case and the mark that starts a word play no part in whether a token is found.
const bare = (text) => text.normalize("NFKC").replaceAll(WORD_START, "").trim().toLowerCase();

function enableSearch(tree) {
  const input = tree.querySelector("input");
  const output = tree.querySelector("output");
  const nodes = [...tree.querySelectorAll(".leaf bdi")];
  const marksWords = nodes.some((node) => node.textContent.includes(WORD_START));
  const tokens = nodes.map((node) => ({
    node,
    text: bare(node.textContent),
    // A script without capitals, such as Chinese, may have no spaces, and then marks no words.
    isPiece: marksWords && !node.textContent.includes(WORD_START) && /\p{Cased}/u.test(node.textContent),
  }));
  let opened = [];

  function reveal(node) {
    node.classList.add("found");
    for (let parent = node.closest("details"); parent; parent = parent.parentElement.closest("details")) {
      if (!parent.open) opened.push(parent);
      parent.open = true;
    }
  }

  function link({ node, isPiece }) {
    const anchor = document.createElement("a");
    const kind = isPiece ? ", a piece within a word," : "";
    anchor.href = "#";
    anchor.textContent = `${node.textContent}${kind} is in leaf ${node.closest(".leaf").dataset.leaf}`;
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
    // Whole words come before pieces, and then the token that is spelled as it was typed.
    const place = ({ node, isPiece }) => 2 * isPiece + !node.textContent.includes(input.value.trim());
    found.sort((first, second) => place(first) - place(second) || first.text.length - second.text.length);
    for (const token of found.slice(0, MOST_LISTED)) {
      reveal(token.node);
      output.append(link(token), ". ");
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
    const [, type, contents] = anchor.href.match(/^data:(.*);base64,(.*)/);
    const bytes = Uint8Array.from(atob(contents), (character) => character.charCodeAt(0));
    anchor.href = URL.createObjectURL(new Blob([bytes], { type }));
  };
  anchor.addEventListener("click", toBlob, { once: true });
}

function enableCopy(box) {
  const command = box.querySelector("pre");
  const button = box.querySelector("button");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(command);
      button.textContent = "Selected: now copy it";
    }
  });
}

document.querySelectorAll(".tree").forEach(enableSearch);
document.querySelectorAll("a[download]").forEach(enableDownload);
document.querySelectorAll(".copyable").forEach(enableCopy);
