async function refresh() {
  try {
    const reply = await fetch(location.pathname, { signal: AbortSignal.timeout(5000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const [shown, latest] = [document, page].map((it) => it.querySelector("main"));
    // Replacing the content would drop what the reader has selected.
    if (latest.innerHTML !== shown.innerHTML && getSelection().isCollapsed) shown.replaceWith(latest);
    document.body.classList.remove("stale");
  } catch {
    document.body.classList.add("stale");
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
