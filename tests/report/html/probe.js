// Appended to the page: what the browser made of it, as JSON in place of the document.
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const text = (selector) => document.querySelector(selector)?.innerText;
  const shown = () => all("#layers tbody tr").filter((row) => row.offsetHeight).map((row) => row.id);
  const colour = (selector) => getComputedStyle(document.querySelector(selector) ?? document.body).color;
  const edge = document.documentElement.getBoundingClientRect().right;
  const seen = {
    title: document.querySelector("h1").firstChild.textContent.trim(),
    verdict: text("#verdict"),
    verdict_colour: colour("#verdict b"),
    figures: all("#figures dt").map((name) => [name.innerText, name.nextElementSibling.innerText]),
    totals: Object.fromEntries(
      all("#totals h2").map((name) => [name.innerText, name.nextElementSibling.textContent]),
    ),
    advice: all("#advice li").map((each) => each.innerText),
    first_name: text("#layers bdi"),
    rows: shown(),
    marked: all("tr.wrong").map((row) => row.id),
    boxes: all("#map .box").length,
    past_the_edge: all("body *").filter((each) => each.getBoundingClientRect().right > edge + 1).length,
    narrowest_name: Math.min(...all("#layers .layer").map((cell) => cell.offsetWidth)),
    background: getComputedStyle(document.body).backgroundColor,
    colours: ["body", "#verdict b", ".faint", ".key .input", "td.npu", "td.cpu", "td.none"].map(colour),
    broken_links: all("a").filter((a) => !document.getElementById(a.getAttribute("href").slice(1))).length,
    fetched: performance.getEntriesByType("resource").length,
    scripts: all("script").length,
  };
  all("#layers th").at(-1).click();
  seen.by_flash = shown();
  const filter = document.getElementById("filter");
  for (const [key, words] of [["filtered", "ADD"], ["on_npu", "npu"]]) {
    filter.value = words;
    filter.dispatchEvent(new Event("input"));
    seen[key] = shown();
  }
  document.body.textContent = "SEEN" + encodeURIComponent(JSON.stringify(seen));
});
