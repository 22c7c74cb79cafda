"""Tools that find where two results diverge: fingerprints, comparisons with other runtimes, and inspection."""
