# The default text of `weightsmith imatrix`. A language model wrote all of it for this project. Its people and firms are
# invented, and its facts were not checked. Conversations are laid out by each model's own chat template.

- text: |
    The river had been rising since Tuesday, and by the time the ferryman noticed that the lower steps were gone, half the village had already carried its flour upstairs. Nobody panicked. Floods came every ten or twelve years, and each family had a mark on the kitchen wall to show how far the last one had reached. Marta, who was nine, thought the whole business wonderful. She sat on the roof of the hen house with her brother's telescope and reported on whatever floated past: a gate, two barrels, a chair with a cat on it.

    "Is it our cat?" her mother called.

    "No. It's a much calmer cat."

    Towards evening the wind dropped, and the water turned the colour of weak tea. Her grandfather came out in his slippers, looked at the sky for a long while, and said that it would fall by morning. He had said so in every flood of his life, and had been right about one time in three. They ate cold potatoes by candlelight, and afterwards he told them again how he had once rowed a bishop through the front door of the post office, and charged him double.

- messages:
    - role: system
      content: You are a helpful assistant. Answer clearly and briefly.
    - role: user
      content: Why does bread go stale faster in the fridge than on the counter?
    - role: assistant
      content: |-
        Staling is mostly not drying out. When bread is baked, its starch absorbs water and loses its ordered structure. As it cools, the starch slowly crystallizes again, which makes the crumb firm. This process, called **retrogradation**, is fastest just above freezing, so a fridge speeds it up.

        To keep bread longer:

        1. Store it at room temperature if you'll finish it in two or three days.
        2. Otherwise slice it and freeze it, which almost stops the process.
        3. Warm stale slices in a toaster or an oven, since heat melts the crystals again.
    - role: user
      content: huh ok. does that work for rice too?
    - role: assistant
      content: Yes, cold rice hardens for the same reason. Sprinkle on a spoonful of water, cover it and reheat it until it steams. Unlike bread, though, cooked rice should always go in the fridge, because bacteria can grow in it at room temperature.

- text: |
    import csv
    from collections import defaultdict
    from dataclasses import dataclass
    from pathlib import Path


    @dataclass(frozen=True)
    class Reading:
        station: str
        hour: int
        celsius: float


    def load_readings(path: Path) -> list[Reading]:
        """Read a CSV file, skipping the rows that have no temperature."""
        with path.open(newline="", encoding="utf-8") as handle:
            rows = csv.DictReader(handle)
            return [Reading(r["station"], int(r["hour"]), float(r["temp"])) for r in rows if r["temp"]]


    def daily_range(readings):
        by_station = defaultdict(list)
        for reading in readings:
            by_station[reading.station].append(reading.celsius)
        return {name: max(values) - min(values) for name, values in by_station.items()}


    if __name__ == "__main__":
        try:
            ranges = daily_range(load_readings(Path("data/2021-03-14.csv")))
        except FileNotFoundError as error:
            raise SystemExit(f"cannot open {error.filename}")
        for name, spread in sorted(ranges.items(), key=lambda item: -item[1])[:10]:
            print(f"{name:<20} {spread:5.1f} °C")

- text: |
    Theorem. Every bounded monotone sequence of real numbers converges.

    Proof. Suppose that $(a_n)$ is increasing and bounded above, and let $L = \sup\{a_n : n \in \mathbb{N}\}$. Given $\varepsilon > 0$, the number $L - \varepsilon$ is not an upper bound, so there is an $N$ with $a_N > L - \varepsilon$. For all $n \ge N$ we then have $L - \varepsilon < a_N \le a_n \le L$, that is, $|a_n - L| < \varepsilon$. The decreasing case follows by considering $-a_n$. $\square$

    Example. Let $x_1 = 2$ and $x_{n+1} = \frac{1}{2}\left(x_n + \frac{2}{x_n}\right)$. By the inequality of the means, $x_n \ge \sqrt{2}$ for every $n$, and hence
    \[
      x_n - x_{n+1} = \frac{x_n^2 - 2}{2 x_n} \ge 0.
    \]
    The limit satisfies $2L = L + 2/L$, so $L = \sqrt{2}$. The first terms are 2, 1.5, 1.41667 and 1.414216.

    Exercise 4.7. Show that $\int_0^\infty x e^{-\lambda x}\,dx = 1/\lambda^2$ for $\lambda > 0$, and find the eigenvalues of $A = \begin{pmatrix} 3 & 1 \\ 2 & 2 \end{pmatrix}$.

- text: |
    Cuando llegamos al pueblo ya habían cerrado todas las tiendas, y la única luz encendida era la de la farmacia. Una señora que regaba sus macetas nos explicó que el último autobús salía a las ocho, pero que su sobrino podía llevarnos a la estación si no teníamos prisa. No la teníamos. Nos sentamos en la plaza y compartimos el pan y las naranjas que quedaban en la mochila.

    Le conseil municipal a voté mardi soir la rénovation de l'ancienne halle aux grains, fermée depuis près de vingt ans. Les travaux, dont le coût est estimé à 3,2 millions d'euros, devraient commencer au printemps. Plusieurs élus de l'opposition regrettent toutefois que les habitants n'aient pas été consultés.

    Wer zum ersten Mal eine Wohnung mietet, sollte bei der Übergabe alle Schäden schriftlich festhalten und die Zählerstände notieren. Die Kaution wird nach dem Auszug zurückgezahlt, sofern keine Forderungen mehr offen sind. Im Zweifel lohnt es sich, Fotos zu machen.

- tools:
    - type: function
      function:
        name: find_trains
        description: Find train connections between two stations on a date.
        parameters:
          type: object
          properties:
            origin: { type: string, description: The station to leave from. }
            destination: { type: string, description: The station to arrive at. }
            date: { type: string, description: The day of travel as YYYY-MM-DD. }
          required: [origin, destination, date]
  messages:
    - role: user
      content: I need to get from Lyon to Turin on 12 May 2025, ideally before lunch.
    - role: assistant
      content: ""
      tool_calls:
        - id: call00001
          type: function
          function:
            name: find_trains
            arguments: { origin: Lyon Part-Dieu, destination: Torino Porta Susa, date: "2025-05-12" }
    - role: tool
      tool_call_id: call00001
      name: find_trains
      content: '{"trains": [{"departs": "06:52", "arrives": "11:18", "changes": 1, "price_eur": 47.5}, {"departs": "09:30", "arrives": "13:24", "changes": 0, "price_eur": 62.0}]}'
    - role: assistant
      content: The 06:52 gets you to Turin at 11:18, with one change, for €47.50. There is also a direct train at 09:30 for €62, but it doesn't arrive until 13:24.

- text: |
    Photosynthesis takes place in two stages. In the first, pigments in the thylakoid membranes absorb light and use its energy to split water, releasing oxygen and producing ATP and NADPH. In the second, known as the Calvin cycle, the enzyme rubisco fixes carbon dioxide into three-carbon sugars. Rubisco is slow, and it sometimes binds oxygen by mistake, a wasteful reaction that becomes more frequent as the temperature rises. Maize, sugar cane and many other tropical grasses avoid the problem by concentrating CO2 in specialised cells around their veins.

    The printing press spread through Europe with remarkable speed. Within fifty years of the first Bibles printed at Mainz in the 1450s, presses were working in more than two hundred towns, and Venice had become the centre of the trade. Historians disagree about how far the technology caused the religious upheavals of the following century, but few doubt that cheap pamphlets made them harder to contain. Governments responded with licences, lists of forbidden books and, eventually, the first copyright laws.

    Inflation is a general rise in prices, usually measured by the cost of a fixed basket of goods. A central bank that wants to slow it raises its interest rate, which makes borrowing dearer and saving more attractive. The effect is felt only after a year or more, so policy must rely on forecasts, and forecasts are often wrong.

- messages:
    - role: user
      content: |-
        This is supposed to debounce my search box but it fires on every key. What's wrong?

        ```js
        function debounce(fn, ms) {
          return (...args) => {
            let timer;
            clearTimeout(timer);
            timer = setTimeout(() => fn(...args), ms);
          };
        }
        ```
    - role: assistant
      content: |-
        `timer` is declared inside the returned function, so every call gets a fresh variable and `clearTimeout` has nothing to cancel. Move it out by one level:

        ```js
        function debounce(fn, ms) {
          let timer;
          return (...args) => {
            clearTimeout(timer);
            timer = setTimeout(() => fn(...args), ms);
          };
        }

        input.addEventListener('input', debounce(async (event) => {
          const response = await fetch(`/api/search?q=${encodeURIComponent(event.target.value)}`);
          render(await response.json());
        }, 250));
        ```

        Also make sure that you call `debounce` only once, and not inside the handler.

- text: |
    这座城市的地铁始建于上世纪九十年代，目前共有十二条线路，每天运送乘客约五百万人次。为了缓解早晚高峰的拥挤，交通部门计划明年增加列车数量，并延长周末的运营时间。不少市民表示，希望换乘通道能够更加方便。

    週末は天気がよかったので、友達と近くの山に登りました。頂上までは二時間ほどかかりましたが、景色がとてもきれいで、疲れを忘れてしまいました。

    도서관은 평일 오전 아홉 시부터 문을 엽니다. 책은 한 번에 다섯 권까지 빌릴 수 있습니다.

    Зимой в этих краях темнеет рано, и к пяти часам на улицах почти никого не остаётся. Мы растопили печь, поставили чайник и долго говорили о том, что будем делать весной.

- text: |
    #include <stdio.h>
    #include <stdlib.h>

    typedef struct node {
        int key;
        struct node *left, *right;
    } node;

    /* Returns the new root, or NULL if memory ran out. */
    static node *insert(node *root, int key) {
        if (root == NULL) {
            node *leaf = calloc(1, sizeof *leaf);
            if (leaf != NULL) leaf->key = key;
            return leaf;
        }
        if (key < root->key) root->left = insert(root->left, key);
        else if (key > root->key) root->right = insert(root->right, key);
        return root;
    }

    pub fn median(values: &mut Vec<f64>) -> Option<f64> {
        values.sort_by(|a, b| a.total_cmp(b));
        match values.len() {
            0 => None,
            n if n % 2 == 1 => Some(values[n / 2]),
            n => Some((values[n / 2 - 1] + values[n / 2]) / 2.0),
        }
    }

    SELECT c.name, COUNT(*) AS orders, ROUND(SUM(o.total), 2) AS revenue
    FROM customers c
    JOIN orders o ON o.customer_id = c.id
    WHERE o.created_at >= DATE '2023-01-01' AND o.status <> 'cancelled'
    GROUP BY c.name
    HAVING COUNT(*) > 3
    ORDER BY revenue DESC;

- messages:
    - role: user
      content: A tank holds 840 litres. One pipe fills it in 12 minutes and another in 20, while a leak loses 7 litres a minute. How long does it take to fill from empty? Think step by step.
    - role: assistant
      content: |-
        First find each rate in litres a minute.

        - The first pipe gives 840 / 12 = 70.
        - The second gives 840 / 20 = 42.
        - The leak takes away 7.

        Together that is 70 + 42 - 7 = 105 litres a minute, so the time is 840 / 105 = 8.

        Let me check: in 8 minutes the pipes deliver 560 + 336 = 896 litres and the leak loses 56, which leaves 840.

        The answer is **8 minutes**.

- text: |
    Shares in the regional carrier fell 6.4% on Thursday after it warned that full-year profit would be "materially below" expectations. The company blamed higher fuel costs and a strike by ground staff, which cancelled about 1,300 flights in August. Its chief executive told analysts that bookings for the winter remained strong, but declined to say whether the dividend was safe. Union leaders said they were ready to resume talks at any time.

    The visitors took the lead after eleven minutes, when a corner was only half cleared, and they should have had a second before the break. Whatever the home manager said at half-time, it worked. His side equalised within ninety seconds and won it with the last kick of the game, a free kick from 25 yards that went in off the post.

    Bought this kettle in March and honestly I'm a bit torn. It boils fast and looks great, BUT the lid sticks, and the beep is loud enough to wake the whole house (you can't turn it off, I asked). Customer service were nice about it. 3/5, probably wouldn't buy again tbh 🤷

    7.2 Termination. Either party may terminate this Agreement by giving thirty (30) days' written notice. Termination shall not affect any right or obligation that has accrued before that date, and the Tenant shall remain liable for all sums then due.

- tools:
    - type: function
      function:
        name: run_command
        description: Run a shell command in the project's folder and return its output.
        parameters:
          type: object
          properties:
            command: { type: string, description: The command line. }
          required: [command]
  messages:
    - role: system
      content: You are a coding agent. Look before you change anything.
    - role: user
      content: The build broke after my last commit. Can you see why?
    - role: assistant
      content: I'll run the tests first.
      tool_calls:
        - id: call00002
          type: function
          function:
            name: run_command
            arguments: { command: "go test ./... 2>&1 | tail -n 5" }
    - role: tool
      tool_call_id: call00002
      name: run_command
      content: |-
        # example.org/shop/cart
        cart/total.go:41:9: cannot use price * qty (value of type float64) as int value in return statement
        FAIL	example.org/shop/cart [build failed]
        ok  	example.org/shop/users	0.214s
    - role: assistant
      content: Line 41 of `cart/total.go` returns a `float64` from a function that is declared to return `int`. Since this is money, I would keep prices as whole cents and not change the return type. Shall I make that change?

- text: |
    Para fazer o bolo, bata três ovos com uma xícara de açúcar até obter um creme claro. Junte a farinha aos poucos e leve ao forno por cerca de quarenta minutos.

    Il museo resterà chiuso per lavori fino alla fine di ottobre. Chi ha già acquistato il biglietto può chiedere il rimborso oppure scegliere un'altra data.

    تقع المدينة القديمة على ضفة النهر، وتشتهر بأسواقها الضيقة وبيوتها الحجرية.

    आज सुबह से बारिश हो रही है, इसलिए बच्चे घर पर ही खेल रहे हैं।

    Pociąg do Krakowa odjedzie z peronu drugiego. Yarın sabah erken kalkmamız gerekiyor. Hôm nay trời đẹp nên chúng tôi đi bộ đến trường.

- messages:
    - role: user
      content: Write a short, polite email asking my landlord to fix the heating. Then translate the first sentence into French.
    - role: assistant
      content: |-
        Subject: Heating not working in Flat 3

        Dear Mr Okafor,

        The heating in my flat has not worked since Sunday evening. I have checked the thermostat and restarted the boiler, but the radiators stay cold. Could you please arrange for someone to look at it this week? I am at home every day after 4 p.m.

        Thank you for your help.

        Kind regards,
        Lena

        In French: « Le chauffage de mon appartement ne fonctionne plus depuis dimanche soir. »
    - role: user
      content: Can you also log in to my bank and stop the rent?
    - role: assistant
      content: I can't reach your accounts, and I'd be careful about withholding rent, since in many places that can put your tenancy at risk even when repairs are overdue. Keep a record of your messages, and ask a local tenants' advice service what your options are.

- text: |
    ## Installation

    | Option | Default | Description |
    |--------|---------|-------------|
    | `--port` | `8080` | The port to listen on |
    | `--log-level` | `info` | One of `debug`, `info` or `error` |

    ```bash
    git clone https://example.org/tools/relay.git && cd relay
    for f in config/*.sample; do cp -n "$f" "${f%.sample}"; done
    docker compose up -d --build
    ```

    ```yaml
    services:
      db:
        image: postgres:16
        volumes:
          - ./data:/var/lib/postgresql/data
    ```

    <form class="signup" action="/subscribe" method="post">
      <label for="email">Your email</label>
      <input id="email" type="email" name="email" required>
      <button type="submit" style="margin: 0 auto; color: #1a2b3c;">Join</button>
    </form>

    public Optional<User> findByEmail(String email) {
        return users.stream().filter(user -> user.getEmail().equalsIgnoreCase(email)).findFirst();
    }

    2024-11-03T08:15:42Z WARN  pool: connection 17 idle for 300s, closing (active=4, max=32)

- text: |
    A 58-year-old woman presented with three days of fever and a productive cough. Her temperature was 38.9 °C and her oxygen saturation 93% on room air. A chest radiograph showed consolidation of the right lower lobe. She was treated with oral antibiotics and had recovered fully at six weeks.

    Abstract. We study how the spacing of street trees affects summer temperatures in 41 neighbourhoods. Using sensors mounted on buses, we find that each additional ten percent of canopy lowers the afternoon air temperature by 0.3 degrees (95% CI 0.2 to 0.4). The effect is strongest in narrow streets, and vanishes at night. Our results suggest that planting should be targeted rather than uniform.

    It is tempting to think that a promise binds us only because breaking it would disappoint someone. But suppose that the person will never find out, or has died. Most of us still feel that something is owed. If that feeling is not simply a mistake, then the wrong must lie elsewhere: perhaps in taking back an authority over our own conduct that we had freely given away.

    The frost has written on the glass
    a page that no one stays to read;
    by ten o'clock the sun will pass
    and leave the garden gone to seed.

    Question: Which planet has the shortest day?
    A. Mercury
    B. Mars
    C. Jupiter
    D. Neptune
    Answer: C. Jupiter turns once in just under ten hours.
