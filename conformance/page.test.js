// The pages, in a real browser. The functions given to `evaluate` run in the page.
import assert from 'node:assert/strict';
import { after, afterEach, before, describe, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { ggufWith, stringEntry } from '../test/support/gguf.js';
import { floatTensor, safetensorsWith, toGguf, toyLlama } from '../test/support/models.js';
import { pageOf } from '../test/support/page.js';
import { findBrowser, NO_BROWSER, startBrowser } from './browser.js';

const program = findBrowser();
const ONE_THREAD = ['--threads', '1'];
const expertName = (index) => `model.layers.${Math.floor(index / 200)}.mlp.experts.${index % 200}.up_proj.weight`;

/** As WCAG 2 defines it, of a colour such as `rgb(1, 2, 3)`. */
function luminance(colour) {
  const linear = (level) => (level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = colour.match(/\d+/g).map((level) => linear(level / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function contrast(...colours) {
  const [dark, light] = colours.map(luminance).sort((a, b) => a - b);
  return (light + 0.05) / (dark + 0.05);
}

describe('a page in Chromium', { skip: !program && NO_BROWSER, timeout: 120_000 }, () => {
  let browser;
  let opened;
  let model;
  let quantized;

  before(async () => {
    browser = await startBrowser(program);
    model = toyLlama();
    quantized = await pageOf(['inspect', (await toGguf(model, { type: 'q4_k_m', threads: 1 })).file]);
  });
  after(() => browser?.close());
  afterEach(() => {
    assert.deepEqual(browser.problems, []);
    assert.deepEqual(browser.requests, [pathToFileURL(opened.file).href]);
  });

  function open(page, view) {
    opened = page;
    return browser.open(page.file, view);
  }
  const texts = (selector) =>
    browser.evaluate((all) => [...document.querySelectorAll(all)].map(({ textContent }) => textContent), selector);
  const drawnNames = () => texts('.tensors td.name');
  const focused = () => browser.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  async function search(words) {
    await browser.evaluate(() => {
      document.querySelector('input').focus();
      document.querySelector('input').select();
    });
    await browser.type(words);
    return drawnNames();
  }

  test('shows both maps and the sizes, and finds tensors by name, type and role', async () => {
    await open(quantized);
    const titles = ['Bits per weight', 'Error, in percent', 'Size by role', 'Size by type', 'Tensors'];
    assert.deepEqual(await texts('h2'), titles);
    assert.deepEqual(await texts('.bits [aria-label^="attn_q,"]'), ['4.5', '4.5']);
    assert.deepEqual(await search(' ATTN_Q  q4_k'), ['blk.0.attn_q.weight', 'blk.1.attn_q.weight']);
    assert.deepEqual(await texts('[role=status]'), [`2 of ${quantized.data.tensors.length} tensors`]);
    assert.deepEqual(await search('embedding'), ['token_embd.weight']);
    assert.deepEqual(await search('(.*'), []);
  });

  test("keeps a tensor's name in view beside its last column, at a phone's width", async () => {
    await open(quantized, { width: 390 });
    const { view, name } = await browser.evaluate(() => {
      const scroller = document.querySelector('.tensors .scroller');
      scroller.scrollLeft = scroller.scrollWidth;
      const edges = (element) => element.getBoundingClientRect().toJSON();
      return { view: edges(scroller), name: edges(document.querySelector('.tensors td.name')) };
    });
    assert.ok(name.left >= view.left && name.width < 0.55 * view.width, JSON.stringify({ view, name }));
  });

  test('sorts faults above every error, and searches notes only when asked', async () => {
    const fileOf = (dtype, tensors) =>
      safetensorsWith(Object.entries(tensors).map(([name, row]) => floatTensor(name, [row.length], row, dtype)));
    const a = fileOf('F32', { close: [1, 2.001], cut: [1, 2], gone: [1, 2], nan: [1, 2], same: [1, 2] });
    const b = fileOf('BF16', { close: [1, 2], cut: [1], nan: [1, Number.NaN], same: [1, 2] });
    await open(await pageOf(['diff', a, b, ...ONE_THREAD], 1));
    await browser.evaluate(() =>
      [...document.querySelectorAll('.tensors button')].find(({ textContent }) => textContent === 'Error').click(),
    );
    assert.deepEqual((await drawnNames()).slice(3), ['close', 'same']);
    assert.deepEqual(await search('shape'), []);
    assert.deepEqual(await search('note:shape'), ['cut']);
  });

  test('works by keyboard alone', async () => {
    await open(quantized);
    await browser.press('Tab');
    assert.match(await focused(), /^attn_k, layer 0: 4\.50 bits, Q4_K/);
    await browser.press('ArrowRight', 'ArrowDown', 'ArrowDown');
    assert.match(await focused(), /^attn_q, layer 1/);
    assert.deepEqual(await texts('.bits .readout'), [await focused()]);
    await browser.press('Tab');
    assert.match(await focused(), /^attn_k, layer 0: error \d/);
    await browser.press('End', 'Enter');
    assert.deepEqual(await drawnNames(), ['blk.1.attn_k.weight']);

    await search('layer:0');
    await browser.press(...Array(7).fill('Tab'));
    assert.equal(await focused(), 'Error');
    await browser.press('Enter');
    const errors = (await texts('.tensors td:nth-child(6)')).map(Number.parseFloat);
    assert.ok(errors[0] > 0 && errors.at(-1) === 0);
    assert.deepEqual(
      errors,
      errors.toSorted((a, b) => b - a),
    );
  });

  test('draws few of 12,000 rows, and the right ones wherever it is scrolled', async () => {
    const tensors = Array.from({ length: 12_000 }, (_, index) => floatTensor(expertName(index), [1, 1], [1]));
    await open(await pageOf(['inspect', safetensorsWith(tensors)]));
    for (const [share, index] of [
      [0, 0],
      [0.5, 6000],
      [1, 11_999],
    ]) {
      await browser.evaluate((part) => {
        const scroller = document.querySelector('.tensors .scroller');
        scroller.scrollTop = part * (scroller.scrollHeight - scroller.clientHeight);
      }, share);
      await browser.settle();
      const inView = await browser.evaluate(() => {
        const { top, bottom } = document.querySelector('.tensors .scroller').getBoundingClientRect();
        return [...document.querySelectorAll('.tensors td.name')]
          .filter((cell) => cell.getBoundingClientRect().top >= top && cell.getBoundingClientRect().bottom <= bottom)
          .map(({ textContent }) => textContent);
      });
      assert.ok(inView.length >= 19 && inView.includes(expertName(index)), inView.join());
      assert.ok((await drawnNames()).length <= 40);
    }
    assert.deepEqual(await search('layer:59 experts.199.'), [expertName(11_999)]);
  });

  for (const scheme of ['light', 'dark']) {
    test(`in ${scheme}, at a phone's width, fits and has scales that lightness alone tells`, async () => {
      await open(quantized, { scheme, width: 360 });
      assert.equal(await browser.evaluate(() => document.documentElement.scrollWidth), 360);
      const colours = (selector) =>
        browser.evaluate((all) => {
          const styles = [...document.querySelectorAll(all)].map((element) => getComputedStyle(element));
          return styles.map(({ color, backgroundColor }) => ({ color, backgroundColor }));
        }, selector);
      const [{ backgroundColor: paper }] = await colours('body');
      assert.equal(luminance(paper) > 0.5, scheme === 'light');
      for (const map of ['.bits', '.error']) {
        const steps = await colours(`${map} .swatch:not(.step-0)`);
        assert.equal(steps.length, 7);
        const strengths = steps.map(({ backgroundColor }) => contrast(backgroundColor, paper));
        for (let step = 1; step < 7; step++) assert.ok(strengths[step] > 1.1 * strengths[step - 1], `${map} ${step}`);
        for (const { color, backgroundColor } of steps)
          assert.ok(contrast(color, backgroundColor) >= 4.5, backgroundColor);
      }
    });
  }

  test("draws a fit's curve, falling from left to right, with the presets on or above it", async () => {
    const page = await pageOf(['fit', model, '--bpw', '5', '--types', 'q4_0,q4_k,q6_k,q8_0', ...ONE_THREAD]);
    await open(page, { width: 360 });
    const { line, presets, pageWidth } = await browser.evaluate(() => ({
      line: [...document.querySelector('polyline').points].map(({ x, y }) => ({ x, y })),
      presets: [...document.querySelectorAll('rect.preset')].map((mark) => {
        const { x, y, width, height } = mark.getBBox();
        return { x: x + width / 2, y: y + height / 2 };
      }),
      pageWidth: document.documentElement.scrollWidth,
    }));
    assert.equal(pageWidth, 360);
    assert.ok(line.length > 2 && line.at(-1).x <= 360);
    assert.ok(line.slice(1).every(({ x, y }, before) => x >= line[before].x && y >= line[before].y));
    assert.ok(presets.length > 0);
    assert.equal(presets.length, page.data.curve.marks.length);
    for (const { x, y } of presets) assert.ok(y <= (line.find((point) => point.x >= x) ?? line.at(-1)).y + 0.5);
  });

  test("shows a checkpoint's names as text, and marks a difference with a sign", async () => {
    const markup = '</script><script>window.ran=1</script>';
    const names = [
      markup,
      '<!--<script>',
      `"'><img src=x onerror=ran=1>`,
      '__proto__',
      'constructor.0.__proto__',
      '$&amp;',
    ];
    const fileOf = (value) =>
      ggufWith({
        entries: [stringEntry('general.architecture', markup)],
        tensors: [...names, 'a\u202eb'].map((name) => floatTensor(name, [1, 1], [value])),
      });
    await open(await pageOf(['diff', fileOf(1), fileOf(2), ...ONE_THREAD], 1));
    assert.deepEqual((await drawnNames()).sort(), [...names, 'a\\u202eb'].sort());
    assert.deepEqual(await texts('.error td.fault'), Array(7).fill('!100'));
    assert.deepEqual(await search('role:__proto__ layer:0'), ['constructor.0.__proto__']);
    const traces = () => [window.ran ?? null, document.scripts.length, document.images.length];
    assert.deepEqual(await browser.evaluate(traces), [null, 2, 0]);
  });

  test('has a policy under which it can neither fetch nor parse markup', async () => {
    await open(quantized);
    await assert.rejects(
      browser.evaluate(() => fetch('data:,')),
      /Failed to fetch/,
    );
    await assert.rejects(
      browser.evaluate(() => document.body.insertAdjacentHTML('beforeend', '<p>')),
      /TrustedHTML/,
    );
    await browser.settle();
    // That they are heard shows that the other tests would hear a problem.
    assert.match(browser.problems.splice(0).join(), /Content Security Policy/);
  });
});
