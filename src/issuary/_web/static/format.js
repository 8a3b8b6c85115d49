// Numbers and times as people read them.
export const count = (value) => Math.round(value ?? 0).toLocaleString("en");
export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (number, noun, plural = `${noun}s`) => `${count(number)} ${number === 1 ? noun : plural}`;

/** The Swedish way of writing a date is the ISO one. */
export const dateTime = (ms) => (ms ? new Date(ms).toLocaleString("sv") : "–");
export const clock = (ms) => new Date(ms).toLocaleTimeString("sv");

export function period(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const first = units.findIndex(([size]) => seconds >= size);
  if (first < 0) return "0 s";
  const [[size, unit], [smaller, smallerUnit] = []] = units.slice(first);
  const rest = smaller && seconds < 10 * size ? Math.floor((seconds % size) / smaller) : 0;
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${smallerUnit}` : ""}`;
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
