// Fills the frame with what the server renders, and keeps it current.
"use strict";

const REFRESH_MS = 5000;
const PENDING_MS = 1000;
const TIMEOUT_MS = 30000;
const TYPING_MS = 200;
const ADDRESS_MS = 100;

// Airflow's own window, when it frames this page.
const airflow = (() => {
  try {
    return parent !== window && parent.document ? parent : null;
  } catch {
    return null;
  }
})();

// The address that the user sees says what is shown. The frame itself never navigates, so each step
// is one entry in the browser's history, on every release of Airflow.
const host = airflow ?? window;

// Airflow 3.3 copies the frame's address over its own once the frame has loaded.
history.replaceState(null, "", location.pathname + host.location.search);

function followTheme() {
  const root = document.documentElement;
  const dark = airflow
    ? airflow.document.documentElement.classList.contains("dark")
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "dark" : "light";
}
followTheme();
if (airflow) {
  const observer = new MutationObserver(followTheme);
  observer.observe(airflow.document.documentElement, { attributeFilter: ["class"] });
  addEventListener("pagehide", () => observer.disconnect());
} else {
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", followTheme);
}

async function load(url) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { signal });
  // Airflow 3.1.0 keeps its login here, and not in a cookie.
  const token = response.status === 401 && localStorage.getItem("token");
  if (!token) return response;
  return fetch(url, { signal, headers: { Authorization: `Bearer ${token.replaceAll('"', "")}` } });
}

const REFUSALS = {
  401: "You are not logged in, or your session has ended. Reload Airflow to log in.",
  403: "You are not allowed to see this, or your session has ended. It needs permission to read Dags.",
  422: "This address has a filter that is not known. Open Watermarks from the navigation.",
};

let timer;
let typing;
let latest = 0;
let address = null;
// Null until the view of this address has arrived.
let shownAt = null;
let place = { table: null, partition: null };
const scrolledTo = new Map();

// Changes only what differs, so that a selection, the focus and scrolled lists survive an update.
function patch(old, fresh) {
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  olds.slice(news.length).forEach((node) => node.remove());
  news.forEach((node, index) => {
    const before = olds[index];
    if (!before) old.append(node);
    else if (before.cloneNode().isEqualNode(node.cloneNode())) patch(before, node);
    else before.replaceWith(node);
  });
}

function show(html) {
  const view = document.getElementById("view");
  const fresh = document.createElement("template");
  const focused = document.activeElement;
  fresh.innerHTML = html;
  patch(view, fresh.content);
  // What had the focus may have been replaced, by its like or by nothing.
  if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  document.getElementById("top").hidden = new URLSearchParams(address).has("table");
  if (!shownAt) view.querySelectorAll("form").forEach((form) => form.reset());
  shownAt = new Date();
  if (!view.querySelector(".summary[data-pending]")) arrive(view);
}

// On another table or partition, begin at its heading. Back on the overview, go on from that table's link.
function arrive(view) {
  const query = new URLSearchParams(address);
  const [table, partition] = [query.get("table"), query.get("partition")];
  if (table === place.table && partition === place.partition) return;
  scrollTo(0, scrolledTo.get(address) ?? 0);
  const start = view.querySelector("[data-arrival]") ?? document.getElementById(`table-${place.table}`);
  if (document.hasFocus() || partition) start?.focus();
  place = { table, partition };
}

function report(problem) {
  const notice = document.getElementById("problem");
  notice.hidden = !problem;
  notice.textContent = problem;
  if (problem && !shownAt) document.getElementById("view").replaceChildren();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest;
  if (!(shownAt && document.hidden)) {
    const response = await load(`view${address}`).catch(() => null);
    const html = await response?.text().catch(() => null);
    if (request !== latest) return;
    const status = html ? response.status : 0;
    if (status === 200 || (status === 404 && response.headers.has("Content-Security-Policy"))) {
      show(html);
      report("");
    } else if (REFUSALS[status]) {
      shownAt = null;
      report(REFUSALS[status]);
    } else {
      const fault = status ? `answered with error ${status}` : "does not answer";
      const age = shownAt ? ` What is shown is from ${shownAt.toISOString().slice(11, 19)} UTC.` : "";
      report(`The API server ${fault}. Trying again.${age}`);
    }
  }
  timer = setTimeout(refresh, document.querySelector("[data-pending]") ? PENDING_MS : REFRESH_MS);
}

function followAddress() {
  if (host.location.search === address) return;
  scrolledTo.set(address, scrollY);
  address = host.location.search;
  shownAt = null;
  clearTimeout(typing);
  document.getElementById("search").value = new URLSearchParams(address).get("q") ?? "";
  refresh();
}

// Airflow's frame may not navigate the window, so its router is told of the new address.
function go(url, { replace = false } = {}) {
  const state = { idx: (host.history.state?.idx ?? 0) + (replace ? 0 : 1) };
  host.history[replace ? "replaceState" : "pushState"](state, "", url);
  host.dispatchEvent(new host.PopStateEvent("popstate", { state }));
}

function goToView(query, options) {
  const url = new URL(airflow ? "../plugin/watermarks" : ".", location);
  url.search = query;
  if (url.search === address) return;
  go(url, options);
  followAddress();
}

function followLink(event) {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const isOurs = !link.hasAttribute("data-airflow");
  if (!isOurs && !airflow) return;
  event.preventDefault();
  if (isOurs) goToView(link.search);
  else go(link.href);
}

function submit(event) {
  event.preventDefault();
  const query = new URL(event.target.action).searchParams;
  for (const [name, value] of new FormData(event.target)) if (value.trim()) query.set(name, value.trim());
  goToView(query);
}

function search() {
  const query = new URLSearchParams(address);
  const words = document.getElementById("search").value;
  // A search is one step back, however many keys it took.
  const replace = query.has("q") && words !== "";
  query.delete("page");
  if (words) query.set("q", words);
  else query.delete("q");
  goToView(query, { replace });
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("search").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS);
  });
  document.addEventListener("click", followLink);
  document.addEventListener("submit", submit);
  document.addEventListener("visibilitychange", refresh);
  // No event tells of a change that Airflow's own links make.
  setInterval(followAddress, ADDRESS_MS);
  followAddress();
});
