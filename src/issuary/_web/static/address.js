// Each view has an address such as #/job/1/2/3?tab=items. It stays in the browser, so the server has one page.
const withoutEmpty = (query) => Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
export const queryText = (query) => new URLSearchParams(withoutEmpty(query)).toString();

export function address(path, query = {}) {
  const text = queryText(query);
  return `#/${path.map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

export function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const decoded = (part) => new URLSearchParams(`part=${part}`).get("part"); // This never throws on a stray %.
  return { path: path.split("/").filter(Boolean).map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address, with these changes to its query. Null removes a parameter. */
export const hereWith = (changes) => address(here().path, { ...here().query, ...changes });

export const jobAddress = (key, query) => address(["job", ...key.split("/")], query);
export const stageAddress = (name) => address(["stage", name]);
export const flowAddress = (flow, run) => address(["flow", flow], { run: run || null });
