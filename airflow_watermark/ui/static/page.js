// Fills the frame with what the server renders, and keeps it current.
"use strict";

const REFRESH_MS = 5000;
const PENDING_MS = 1000;
const TIMEOUT_MS = 30000;

// Airflow's own window, when it frames this page.
const airflow = (() => {
  try {
    return parent !== window && parent.document ? parent : null;
  } catch {
    return null;
  }
})();

// A task's link puts its query on Airflow's address. Our own links always carry one.
if (!location.search && airflow?.location.search) {
  history.replaceState(null, "", airflow.location.search);
}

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
let latest = 0;
let shown = "";
let shownAt = null;

function show(html) {
  const view = document.getElementById("view");
  shownAt = new Date();
  if (html === shown) return;
  const links = () => [...view.querySelectorAll("a")];
  const lists = () => [...view.querySelectorAll(".scroll")];
  const focused = links().indexOf(document.activeElement);
  const offsets = lists().map((list) => list.scrollTop);
  view.innerHTML = shown = html;
  lists().forEach((list, index) => (list.scrollTop = offsets[index] ?? 0));
  links()[focused]?.focus({ preventScroll: true });
}

function report(problem) {
  const notice = document.getElementById("problem");
  notice.hidden = !problem;
  notice.textContent = problem;
  if (problem && !shown) document.getElementById("view").replaceChildren();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest;
  // Someone who is copying a reason keeps their selection.
  const selecting = document.getElementById("view").contains(getSelection().anchorNode) && !getSelection().isCollapsed;
  if (!(shown && (document.hidden || selecting))) {
    const response = await load(`view${location.search}`).catch(() => null);
    const html = await response?.text().catch(() => null);
    if (request !== latest) return;
    const status = html ? response.status : 0;
    if (status === 200 || (status === 404 && response.headers.has("Content-Security-Policy"))) {
      show(html);
      report("");
    } else if (REFUSALS[status]) {
      shown = "";
      report(REFUSALS[status]);
    } else {
      const fault = status ? `answered with error ${status}` : "does not answer";
      const age = shown ? ` What is shown is from ${shownAt.toISOString().slice(11, 19)} UTC.` : "";
      report(`The API server ${fault}. Trying again.${age}`);
    }
  }
  timer = setTimeout(refresh, document.querySelector("[data-pending]") ? PENDING_MS : REFRESH_MS);
}

// Airflow's frame may not navigate the window, so its router is told of the new address.
function openInAirflow(event) {
  const link = event.target.closest("a[data-airflow]");
  if (!link || !airflow || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const state = { idx: (airflow.history.state?.idx ?? 0) + 1 };
  airflow.history.pushState(state, "", link.href);
  airflow.dispatchEvent(new airflow.PopStateEvent("popstate", { state }));
}

addEventListener("DOMContentLoaded", () => {
  const query = new URLSearchParams(location.search);
  const search = document.getElementById("search");
  document.getElementById("top").hidden = query.has("table");
  search.value = query.get("q") ?? "";
  search.addEventListener("input", () => {
    query.set("q", search.value);
    query.set("page", "1");
    history.replaceState(null, "", `?${query}`);
    clearTimeout(timer);
    timer = setTimeout(refresh, 200);
  });
  document.addEventListener("click", openInAirflow);
  document.addEventListener("visibilitychange", refresh);
  refresh();
});
