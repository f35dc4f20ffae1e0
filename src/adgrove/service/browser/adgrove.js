// Fills data-adgrove elements with offers.
(() => {
  const script = document.currentScript, options = script.dataset;
  const STORED = "adgrove_visitor", started = new WeakSet();
  const address = path => new URL("v1/" + path, script.src);

  const post = (path, body, more) => fetch(address(path), {
    method: "POST",
    headers: {authorization: "Bearer " + options.key},
    body: JSON.stringify(body),
    ...more,
  });
  const warn = error => console.warn("adgrove:", error);
  const report = (path, token) =>
    post(path, {token}, {keepalive: true, credentials: "include"}).catch(warn);

  // With no argument, the last choice stands.
  function remember(isAllowed) {
    try {
      if (isAllowed) localStorage[STORED] ||= crypto.getRandomValues(new Uint32Array(4)).join("-");
      if (isAllowed === false) delete localStorage[STORED];
      return localStorage[STORED];
    } catch (error) {
      warn(error);
    }
  }

  function watch(node, token, isLinked) {
    const observer = new IntersectionObserver(entries => {
      if (entries.some(e => e.intersectionRatio >= 0.5 || e.intersectionRect.height >= innerHeight / 2)) {
        observer.disconnect();
        report("impressions", token);
      }
    }, {threshold: [0.1, 0.25, 0.5]});
    observer.observe(node);
    if (isLinked) return;
    for (const type of ["click", "auxclick"]) node.addEventListener(type, event => {
      if (event.button < 2 && event.target.closest("a,button")) report("clicks", token);
    }, true);
  }

  function render(template, {payload, token, url}) {
    const node = template ? document.importNode(template.content.firstElementChild, true) : document.createElement("a");
    const all = selector => [node, ...node.querySelectorAll(selector)].filter(own => own.matches(selector));
    const values = typeof payload == "string" ? {title: payload} : payload || {};
    if (!template) node.dataset.field = "title";
    const fields = all("[data-field]");
    if (fields.length && fields.every(own => values[own.dataset.field] == null)) throw "The payload fills no field.";
    for (const own of fields) {
      const value = values[own.dataset.field];
      if (value != null) own[own.matches("img") ? "src" : "textContent"] = value;
    }
    const links = url ? all("a") : [];
    for (const link of links) link.href = address("go/" + token);
    return [node, token, links.length];
  }

  async function fillOne(element) {
    const data = element.dataset, template = element.querySelector("template");
    const baseline = data.baseline?.split(",").map(name => name.trim());
    const response = await post("decisions", {
      placement: data.adgrove,
      context: JSON.parse(data.context || "{}"),
      eligible: JSON.parse(data.eligible || "null"),
      slots: +data.slots || 1,
      query: data.query,
      visitor: options.visitor || remember(),
      baseline,
      confirm_shown: true,
    }, {signal: AbortSignal.timeout(+options.timeout || 1000)});
    const {offers, group, error} = await response.json();
    if (error) throw error.message;
    if (group == "baseline") {
      const own = element.querySelectorAll(":scope>:not(template)");
      for (const {offer, token} of offers) watch(baseline[1] ? own[baseline.indexOf(offer)] : element, token);
    } else if (offers.length) {
      const shown = offers.map(offer => render(template, offer));
      element.replaceChildren(...shown.map(([node]) => node));
      for (const own of shown) watch(...own);
    }
  }

  function fill() {
    if (document.prerendering) return document.addEventListener("prerenderingchange", fill);
    for (const element of document.querySelectorAll("[data-adgrove]")) {
      if (!started.has(element)) fillOne(element).catch(warn);
      started.add(element);
    }
  }

  if (options.remember) remember(options.remember == "true");
  window.adgrove = {fill, remember};
  document.readyState == "loading" ? document.addEventListener("DOMContentLoaded", fill) : fill();
})();
