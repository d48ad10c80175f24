/** Makes a grid one stop for the Tab key. Arrow keys, Home and End move within it, and Enter or Space chooses. */
export function moveByKeys(body: HTMLTableSectionElement): void {
  const rows = [...body.rows]
    .map((row) => [...row.cells].filter((cell) => cell.hasAttribute('tabindex')))
    .filter((cells) => cells.length > 0);
  const first = rows[0]?.[0];
  if (!first) return;
  let current = first;
  current.tabIndex = 0;

  function nearestIn(row: readonly HTMLTableCellElement[] = []): HTMLTableCellElement | undefined {
    return row.find(({ cellIndex }) => cellIndex >= current.cellIndex) ?? row.at(-1);
  }

  function destination(key: string): HTMLTableCellElement | undefined {
    const at = rows.findIndex((cells) => cells.includes(current));
    const row = rows[at] ?? [];
    if (key === 'ArrowLeft') return row[row.indexOf(current) - 1] ?? current;
    if (key === 'ArrowRight') return row[row.indexOf(current) + 1] ?? current;
    if (key === 'ArrowUp') return nearestIn(rows[at - 1]) ?? current;
    if (key === 'ArrowDown') return nearestIn(rows[at + 1]) ?? current;
    if (key === 'Home') return row[0];
    return key === 'End' ? row.at(-1) : undefined;
  }

  body.addEventListener('focusin', ({ target }) => {
    if (!(target instanceof HTMLTableCellElement)) return;
    current.tabIndex = -1;
    current = target;
    current.tabIndex = 0;
  });
  body.addEventListener('keydown', (event) => {
    if (event.altKey || event.metaKey) return;
    const chooses = event.key === 'Enter' || event.key === ' ';
    const next = destination(event.key);
    if (chooses || next) event.preventDefault();
    if (chooses) current.click();
    next?.focus();
  });
}
