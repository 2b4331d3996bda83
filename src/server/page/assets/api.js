// What the page asks of the server.

/**
 * The fields of /openapi.json that the page reads. A missing or null one is unknown.
 * @typedef {number | null | undefined} Figure
 * @typedef {{target_fp_rate?: Figure, estimated_fp_rate?: Figure, measured_fp_rate?: Figure}} Rates
 * @typedef {Rates & {time: string}} Sample
 * @typedef {{kind: string, when_full: string, window?: string | null, skip_log?: string,
 *   shared: boolean}} Settings
 * @typedef {{action: string, forgets: string | null, command: string | null}} Remedy
 * @typedef {{health: string, advice: string, remedies: Remedy[]}} Assessment
 * @typedef {Assessment & {source: string, role: string, up: boolean, age_seconds: Figure}} Source
 * @typedef {Rates & Assessment & {name: string, source: string, type: string,
 *   unavailable?: boolean, settings?: Settings, n?: Figure, capacity?: Figure,
 *   saturation?: Figure, fill?: Figure, generations?: Figure, memory_bytes?: Figure,
 *   distinct_keys?: Figure, expected_wrong_skips?: Figure, entries?: Figure, stale_keys?: Figure,
 *   claims?: Figure, hits?: Figure, bloom_misses?: Figure, misses?: Figure, bloom_fp?: Figure,
 *   guard_fp_rate?: Figure, disk_bytes?: Figure, retention_seconds?: Figure,
 *   report_age_seconds?: Figure}} Status
 * @typedef {{time: string, digest: string, verdict: string, key?: string, key_base64?: string,
 *   context?: string}} Skip
 * @typedef {{skips: Skip[], oldest?: string | null, oldest_with_context?: string | null,
 *   next_cursor?: string, warning?: string}} SkipPage
 */

const TIMEOUT_MS = 15000;
export const TOKEN_KEY = 'bloomgauge-token';

export class Unauthorized extends Error {}

/**
 * @param {string} path Relative, so that the page also works under a proxy's prefix.
 * @returns {Promise<any>}
 */
export async function get(path) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const deadline = new AbortController();
  setTimeout(() => deadline.abort(new Error('no reply')), TIMEOUT_MS);
  const response = await fetch(path, {
    headers: {
      // Behind a proxy, only the browser knows the address that commands must use.
      'Bloomgauge-Url': new URL('.', location.origin + location.pathname).href,
      ...token ? {Authorization: `Bearer ${token}`} : {},
    },
    cache: 'no-store',
    signal: deadline.signal,
  });
  if (response.status === 401) throw new Unauthorized();
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail || `status ${response.status}`);
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * The server itself is listed with its sources, so that its troubles are shown as theirs are.
 * @returns {Promise<{statuses: Status[], sources: Source[]}>}
 */
export async function getEverything() {
  const [{filters}, {caches}, {sources}, server] =
    await Promise.all(['filters', 'caches', 'sources', 'server'].map((part) => get(`v1/${part}`)));
  /** @type {(list: Status[], type: string) => Status[]} */
  const typed = (list, type) => list.map((status) => ({...status, type}));
  return {
    statuses: [...typed(filters, 'filter'), ...typed(caches, 'cache')],
    sources: [{...server, source: 'This server', up: true}, ...sources],
  };
}
