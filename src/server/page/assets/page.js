// The status page. Text from the server is only ever set as text, never parsed as markup.

/**
 * The fields of /openapi.json that the page reads. A missing or null one is unknown.
 * @typedef {number | null | undefined} Figure
 * @typedef {{target_fp_rate?: Figure, estimated_fp_rate?: Figure, measured_fp_rate?: Figure}} Rates
 * @typedef {Rates & {time: string}} Sample
 * @typedef {{kind: string, when_full: string, window?: string | null, skip_log?: string,
 *   shared: boolean}} Settings
 * @typedef {Rates & {name: string, source: string, health: string, advice: string,
 *   type: string, unavailable?: boolean, settings?: Settings, n?: Figure, capacity?: Figure,
 *   saturation?: Figure, fill?: Figure, generations?: Figure, memory_bytes?: Figure,
 *   distinct_keys?: Figure, expected_wrong_skips?: Figure, entries?: Figure, hits?: Figure,
 *   bloom_misses?: Figure, misses?: Figure, bloom_fp?: Figure, guard_fp_rate?: Figure,
 *   disk_bytes?: Figure}} Status
 * @typedef {{time: string, digest: string, verdict: string, key?: string, key_base64?: string,
 *   context?: string}} Skip
 */

const REFRESH_MS = 2000;
/** A long list is costly to send, so it is fetched less often. */
const REFRESH_MS_PER_STATUS = 10;
const SKIPS_REFRESH_MS = 10000;
const TIMEOUT_MS = 15000;
const PAGE_SIZE = 50;
const OPEN_AT_FIRST = 3;
const WORST_FIRST = ['critical', 'warning', 'ok'];
const SERIES = /** @type {const} */ (['target_fp_rate', 'estimated_fp_rate', 'measured_fp_rate']);
const TOKEN_KEY = 'bloomgauge-token';

// Figures as text.

const threeDigits = new Intl.NumberFormat('en', {maximumSignificantDigits: 3});
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

/** @param {Figure} ratio */
function percent(ratio) {
  if (ratio == null) return '–';
  const value = ratio * 100;
  if (value === 0 || value >= 0.001) return `${threeDigits.format(value)}%`;
  if (value < 1e-13) return '≈0%'; // Far under the lowest target.
  return `${Number(value.toPrecision(2))}%`;
}

/** @param {Figure} number */
function count(number) {
  return number == null ? '–' : compact.format(Math.round(number));
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const unit = ['B', 'KiB', 'MiB', 'GiB', 'TiB'][power];
  return `${threeDigits.format(bytes / 1024 ** power)} ${unit}`;
}

// The document.

/**
 * @param {string} selector Must match.
 * @param {ParentNode} root
 */
function find(selector, root = document) {
  return /** @type {HTMLElement} */ (root.querySelector(selector));
}

/**
 * Leaves equal text alone, so that a selection in it survives a refresh.
 * @param {Element} node
 * @param {string} text
 */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * @param {string} tag
 * @param {Partial<HTMLElement>} properties
 * @param {...(Node | string)} children
 */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 */
function shape(tag, attributes, text = '') {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}

// The server.

class Unauthorized extends Error {}

/**
 * @param {string} path Relative, so that the page also works under a proxy's prefix.
 * @returns {Promise<any>}
 */
async function get(path) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const deadline = new AbortController();
  setTimeout(() => deadline.abort(new Error('no reply')), TIMEOUT_MS);
  const response = await fetch(path, {
    headers: token ? {Authorization: `Bearer ${token}`} : {},
    cache: 'no-store',
    signal: deadline.signal,
  });
  if (response.status === 401) throw new Unauthorized();
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail || `status ${response.status}`);
}

/** @param {unknown} error */
function reason(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {Status} status */
function makesRoom({settings}) {
  return settings != null && ['grow', 'rotate'].includes(settings.when_full);
}

/**
 * A cache of kind exact has no guard over a disk, so it is shown as any other cache.
 * @param {Status} status
 */
function isExact(status) {
  return status.guard_fp_rate != null;
}

/** @returns {Promise<Status[]>} Worst first. The order holds still while no health changes. */
async function getStatuses() {
  const lists = await Promise.all(['filter', 'cache'].map(async (type) => {
    const list = /** @type {Status[]} */ ((await get(`v1/${type}s`))[`${type}s`]);
    return list.map((status) => ({...status, type}));
  }));
  return lists.flat().sort((a, b) =>
    WORST_FIRST.indexOf(a.health) - WORST_FIRST.indexOf(b.health) || a.name.localeCompare(b.name));
}

// The plot.

/**
 * The scale is logarithmic, since a saturated filter passes its target a hundredfold. Rates far
 * under the target, and zero, lie on the floor.
 * @param {Element} svg
 * @param {Sample[]} samples Oldest first, and not empty.
 */
function plot(svg, samples) {
  const {width, height} = svg.getBoundingClientRect();
  const [left, right, top, bottom] = [62, width - 4, 12, height - 22];
  const now = samples[samples.length - 1];
  /** @param {Sample} sample */
  const minutesAgo = (sample) => (Date.parse(now.time) - Date.parse(sample.time)) / 60000;
  const minutes = [1, 2, 5].find((span) => span >= minutesAgo(samples[0])) || 10;
  const shown = samples.filter((sample) => minutesAgo(sample) <= minutes);

  const usual = now.target_fp_rate || now.estimated_fp_rate || 0.01;
  const highest = Math.max(usual * 2, ...shown.flatMap((s) => SERIES.map((name) => s[name] || 0)));
  const floor = Math.floor(Math.log10(usual)) - 2;
  const ceiling = Math.min(0, Math.ceil(Math.log10(highest)));
  /** @param {number} power */
  const y = (power) => bottom - (bottom - top) * Math.max(power - floor, 0) / (ceiling - floor);
  /** @param {Sample} sample */
  const x = (sample) => right - (right - left) * minutesAgo(sample) / minutes;

  svg.replaceChildren(
      shape('text', {x: left, y: height - 4}, `${minutes} min ago`),
      shape('text', {'x': right, 'y': height - 4, 'text-anchor': 'end'}, 'now'));
  for (let power = floor; power <= ceiling; power += Math.ceil((ceiling - floor) / 5)) {
    const label = (power === floor ? '≤' : '') + percent(10 ** power);
    svg.append(
        shape('path', {class: 'grid', d: `M${left} ${y(power)}H${right}`}),
        shape('text', {'x': left - 6, 'y': y(power) + 4, 'text-anchor': 'end'}, label));
  }
  for (const name of SERIES) {
    const steps = shown.map((sample, i) => {
      const rate = sample[name];
      if (rate == null) return '';
      const point = `${x(sample).toFixed(1)} ${y(Math.log10(rate)).toFixed(1)}`;
      // An unknown rate leaves a gap, and "h0" makes a lone point a dot.
      return i > 0 && shown[i - 1][name] != null ? `L${point}` : `M${point}h0`;
    });
    svg.append(shape('path', {class: name, d: steps.join('')}));
  }
}

// One filter or cache.

/** @param {Status} status */
function factsOf(status) {
  /** @type {[string, Figure, (figure: number) => string][]} */
  const facts = isExact(status) ? [
    ['keys ever added', status.distinct_keys, count],
    ['guard fill', status.fill, percent],
    ['generations', status.generations, count],
    ['memory', status.memory_bytes, size],
  ] : [
    ['expected wrong skips', status.expected_wrong_skips, count],
    ['entries', status.entries, count],
    ['hits', status.hits, count],
    ['bloom misses', status.bloom_misses, count],
    ['bloom false positives', status.bloom_fp, count],
    ['keys ever added', status.distinct_keys, count],
    ['fill', status.fill, percent],
    ['generations', status.generations, count],
    ['memory', status.memory_bytes, size],
  ];
  return facts.flatMap(([label, figure, format]) => figure == null ?
    [] : [element('div', {}, element('dt', {}, label), element('dd', {}, format(figure)))]);
}

/** @param {Status} status */
function fullnessOf(status) {
  const {n, capacity, settings} = status;
  if (isExact(status) && settings && settings.when_full === 'grow') {
    return `${count(n)} keys · room for ${count((capacity || 0) - (n || 0))} more`;
  }
  return `${percent(status.saturation)} · ${count(n)} of ${count(capacity)}` +
    (makesRoom(status) ? ' · makes room' : ' keys');
}

/** @param {Skip} skip */
function skipRow(skip) {
  const text = [skip.key || skip.key_base64 || `#${skip.digest}`, skip.context]
      .filter(Boolean).join(' · ');
  const verdict = {false_positive: 'wrong', true_positive: 'right'}[skip.verdict] || '';
  return element('li', {},
      element('time', {title: skip.time}, new Date(skip.time).toLocaleTimeString('en-GB')),
      element('bdi', {title: text}, text),
      element('span', {className: skip.verdict}, verdict));
}

class Card {
  /** @param {Status} status */
  constructor(status) {
    const {content} = /** @type {HTMLTemplateElement} */ (find('#card'));
    this.root = /** @type {HTMLDetailsElement} */ (find('.card', content).cloneNode(true));
    this.status = status;
    this.skipsFetchedAt = -Infinity;
    this.isFetching = false;
    this.isOnScreen = false;
    this.root.addEventListener('toggle', () => this.fetchDetails());
    this.watcher = new IntersectionObserver((changes) => {
      this.isOnScreen = changes[changes.length - 1].isIntersecting;
      this.fetchDetails();
    });
    this.watcher.observe(this.root);
  }

  remove() {
    this.watcher.disconnect();
    this.root.remove();
  }

  /** @param {Status} status */
  show(status) {
    this.status = status;
    const {root} = this;
    const {settings, saturation, target_fp_rate: target} = status;
    const isLocal = status.source === 'local';
    root.dataset.health = status.health;
    root.classList.toggle('unavailable', Boolean(status.unavailable));
    root.classList.toggle('makes-room', makesRoom(status));
    root.classList.toggle('exact', isExact(status));
    const about = settings ?
      [`${settings.kind} ${status.type}`, settings.when_full, settings.window] :
      [status.type, 'unavailable'];
    const texts = {
      name: status.name,
      health: status.health,
      about: [...about, !isLocal && status.source].filter(Boolean).join(' · '),
      fullness: fullnessOf(status),
      estimated: percent(status.estimated_fp_rate),
      measured: percent(status.measured_fp_rate),
      target: percent(target),
      advice: status.advice,
      guard_fp_rate: percent(status.guard_fp_rate),
      disk_bytes: size(status.disk_bytes || 0),
      hits: count(status.hits),
      bloom_misses: count(status.bloom_misses),
      misses: count(status.misses),
      bloom_fp: count(status.bloom_fp),
    };
    for (const [part, text] of Object.entries(texts)) setText(find(`.${part}`, root), text);
    find('.level', root).style.width = `${Math.min(saturation || 0, 1) * 100}%`;
    // A measured rate strays over the target by chance, so the server's verdict decides.
    for (const part of /** @type {const} */ (['estimated', 'measured'])) {
      const isOver = (status[`${part}_fp_rate`] || 0) > (target || 1);
      find(`.${part}`, root).classList.toggle('over', isOver && status.health === 'critical');
    }
    find('.facts', root).replaceChildren(...factsOf(status));
    const isWatched = !isLocal && !(settings && settings.shared);
    find('.skips', root).hidden = status.type !== 'filter' || isWatched;
  }

  /** Only for what someone is looking at, since a search of the skip log is costly. */
  async fetchDetails() {
    if (!this.root.open || !this.isOnScreen || this.isFetching || this.status.unavailable) return;
    this.isFetching = true;
    await Promise.all([this.fetchHistory(), this.fetchSkips()]);
    this.isFetching = false;
  }

  async fetchHistory() {
    if (isExact(this.status)) return;
    const {name, source} = this.status;
    /** @type {{now: string, samples: Sample[]}} */
    const history = await get(`v1/history?${new URLSearchParams({name, source})}`)
        .catch(() => ({now: new Date().toISOString(), samples: []}));
    plot(find('.plot', this.root), [...history.samples, {...this.status, time: history.now}]);
  }

  async fetchSkips() {
    const section = find('.skips', this.root);
    if (section.hidden || performance.now() - this.skipsFetchedAt < SKIPS_REFRESH_MS) return;
    this.skipsFetchedAt = performance.now();
    const {name, settings} = this.status;
    const none = settings && settings.skip_log === 'off' ?
      'Its skip log is off.' : 'None logged in the last 10 minutes.';
    /** @type {{skips: Skip[], warning?: string}} */
    const found = await get(`v1/filters/${encodeURIComponent(name)}/skips?limit=6&since=10m`)
        .catch((error) => ({skips: [], warning: `Cannot read them: ${reason(error)}`}));
    find('ul', section).replaceChildren(...found.skips.map(skipRow));
    setText(find('.note', section), found.warning || (found.skips.length ? '' : none));
  }
}

// The page.

const search = /** @type {HTMLInputElement} */ (find('#search'));
const tokenInput = /** @type {HTMLInputElement} */ (find('#token'));
/** @type {Status[]} */
let statuses = [];
/** @type {Map<string, Card>} */
let cards = new Map();
let mostShown = PAGE_SIZE;

function verdict() {
  if (statuses.length === 0) return 'No filters or caches yet';
  const counts = WORST_FIRST
      .map((health) => ({health, total: statuses.filter((s) => s.health === health).length}))
      .filter(({total}) => total > 0);
  if (counts[0].health === 'ok') return `All is well: ${statuses.length} ok`;
  return counts.map(({health, total}) => `${total} ${health}`).join(', ');
}

/** Keeps each card that stays, and with it whether it is open. */
function showCards() {
  const wanted = search.value.trim().toLowerCase();
  const matching = statuses.filter(({name}) => name.toLowerCase().includes(wanted));
  const shown = new Map(matching.slice(0, mostShown).map((status, place) => {
    const id = JSON.stringify([status.source, status.name]);
    const card = cards.get(id) || new Card(status);
    if (!cards.has(id)) card.root.open = place < OPEN_AT_FIRST;
    card.show(status);
    return [id, card];
  }));
  for (const [id, card] of cards) if (!shown.has(id)) card.remove();
  cards = shown;
  const list = find('#cards');
  [...cards.values()].forEach(({root}, place) => {
    if (list.children[place] !== root) list.insertBefore(root, list.children[place] || null);
  });
  search.hidden = statuses.length < 8 && !wanted;
  find('#more').hidden = matching.length <= mostShown;
  setText(find('#more'), `Show more (${matching.length - mostShown} left)`);
}

/** @param {string} text */
function announce(text) {
  setText(find('#verdict'), text);
  document.title = `${text} · bloomgauge`;
}

function createCommand() {
  const url = new URL('v1/filters/seen', location.href);
  const token = sessionStorage.getItem(TOKEN_KEY) ? ' -H "Authorization: Bearer $TOKEN"' : '';
  return `curl -X PUT ${url}${token} -d '{}'`;
}

function askForToken() {
  find('#refused').hidden = !sessionStorage.getItem(TOKEN_KEY);
  sessionStorage.removeItem(TOKEN_KEY);
  statuses = [];
  showCards();
  announce('Locked');
  find('#empty').hidden = true;
  find('#login').hidden = false;
  tokenInput.focus();
}

async function refresh() {
  const trouble = find('#trouble');
  try {
    statuses = await getStatuses();
  } catch (error) {
    trouble.hidden = error instanceof Unauthorized;
    if (error instanceof Unauthorized) return askForToken();
    announce('Status unknown');
    const stale = statuses.length ? ' What follows is out of date.' : '';
    return setText(trouble, `Cannot read the status (${reason(error)}). Still trying.${stale}`);
  }
  trouble.hidden = true;
  announce(verdict());
  find('#empty').hidden = statuses.length > 0;
  setText(find('#command'), createCommand());
  showCards();
  for (const card of cards.values()) card.fetchDetails();
}

/** Runs until a token is needed. */
async function poll() {
  if (!document.hidden) await refresh();
  if (find('#login').hidden) {
    setTimeout(poll, Math.max(REFRESH_MS, statuses.length * REFRESH_MS_PER_STATUS));
  }
}

find('#login').addEventListener('submit', (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, tokenInput.value.trim());
  tokenInput.value = '';
  find('#login').hidden = true;
  poll();
});
search.addEventListener('input', () => {
  mostShown = PAGE_SIZE;
  showCards();
});
find('#more').addEventListener('click', () => {
  mostShown += PAGE_SIZE;
  showCards();
});
poll();
