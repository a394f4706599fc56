// Maps values to pixels, and picks round numbers for an axis.

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  // A range that is too small for floating point to divide is flat.
  if (high - low > Math.max(Math.abs(high) * 1e-9, 1e-300)) return [low, high];
  const margin = Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

function roundStep(span, most) {
  const magnitude = 10 ** Math.floor(Math.log10(span / most));
  return magnitude * [1, 2, 5, 10].find((each) => each * magnitude >= span / most);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

const placing = (low, high, from, to) => (value) =>
  from + ((value - low) / (high - low)) * (to - from);

/** Ends at the first and last value, and has whole ticks if the values are whole. */
export function stepScale(values, from, to, mostTicks) {
  const [low, high] = extent(values);
  const step = Math.max(roundStep(high - low, mostTicks), values.every(Number.isInteger) ? 1 : 0);
  return { place: placing(low, high, from, to), ticks: multiples(step, low, high) };
}

/** Has its ticks at some of the values themselves, as far apart as their texts need. */
export function sampleScale(values, from, to, _, tickText) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const place = placing(low, Math.max(high, low + 1), from + 12, to - 24);
  const ticks = [];
  for (const value of [...values].sort((a, b) => a - b)) {
    const room = place(value) - place(ticks.at(-1) ?? -Infinity);
    if (room > 60 && room > 7 * tickText(value).length + 16) ticks.push(value);
  }
  return { place, ticks, tickText };
}

export function linearScale(values, from, to, mostTicks) {
  const [least, most] = extent(values);
  const step = roundStep(most - least, mostTicks);
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(most / step) * step];
  return { place: placing(low, high, from, to), ticks: multiples(step, low, high) };
}

export function logScale(values, from, to, mostTicks) {
  const [low, high] = extent(values.map(Math.log10));
  const place = placing(low, high, from, to);
  const isInside = (tick) => tick >= 10 ** low && tick <= 10 ** high;
  const stride = Math.ceil((high - low) / mostTicks);
  const factors = high - low < 2 ? [1, 2, 5] : high - low < 3.5 ? [1, 3] : [1];
  const powers = multiples(stride, Math.floor(low), high);
  const round = powers
    .flatMap((power) => factors.map((f) => Number(`${f}e${power}`)))
    .filter(isInside);
  const ticks =
    round.length > 1 ? round : linearScale(values, from, to, mostTicks).ticks.filter(isInside);
  return { place: (value) => place(Math.log10(value)), ticks };
}

export function tickText(value) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential();
  return value.toLocaleString("en", {
    notation: size >= 1e4 ? "compact" : "standard",
    maximumSignificantDigits: 10,
  });
}
