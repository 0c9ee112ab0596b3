export class Refusal extends Error {
  /** @param {number} status @param {{error?: string, hint?: string}} body */
  constructor(status, body) {
    super([body.error ?? `the daemon answered ${status}`, body.hint].filter(Boolean).join(". Hint: "));
    this.status = status;
  }
}

/** Leaves out what is empty. @param {Record<string, string | null | undefined>} values */
export function queryOf(values) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) if (value) query.set(name, value);
  return query.size ? `?${query}` : "";
}

/** @template T @param {string} path @returns {Promise<T>} */
export async function call(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, { method, headers: token ? { authorization: `Bearer ${token}` } : {} });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, body);
  return body;
}
