/** Counters, gauges and histograms as plain numbers: prom-client's own cost 9 MB to load. */

export interface Sample {
  readonly metricName?: string;
  readonly labels?: Readonly<Record<string, string | number>>;
  readonly value: number;
}

type Type = "counter" | "gauge" | "histogram";

/** Looked up in the `Input` of each scrape. */
export class Reading<Input> {
  constructor(
    readonly type: Type,
    readonly name: string,
    readonly help: string,
    private readonly read: (input: Input) => Sample[] | number | undefined,
  ) {}

  samples(input: Input): Sample[] {
    const value = this.read(input);
    return typeof value === "number" ? [{ value }] : value ?? [];
  }
}

/** A number for each value of one label, or with no label, one number. */
export class Series {
  readonly #values = new Map<string, number>();

  constructor(
    readonly type: Type,
    readonly name: string,
    readonly help: string,
    private readonly label?: string,
    startAtZero: readonly string[] = label ? [] : [""],
  ) {
    for (const labelValue of startAtZero) this.set(0, labelValue);
  }

  add(amount: number, labelValue = ""): void {
    this.set((this.#values.get(labelValue) ?? 0) + amount, labelValue);
  }

  set(value: number, labelValue = ""): void {
    this.#values.set(labelValue, value);
  }

  samples(): Sample[] {
    const { label } = this;
    return Array.from(
      this.#values,
      ([key, value]) => ({ labels: label ? { [label]: key } : {}, value }),
    );
  }
}

/** One for each address family. */
export class Histogram {
  readonly type = "histogram";
  readonly #series = new Map<string, { counts: number[]; sum: number }>();

  /** The last of `bounds` is Infinity. */
  constructor(readonly name: string, readonly help: string, private readonly bounds: number[]) {}

  observe(value: number, family: string): void {
    const series = this.#series.get(family) ?? { counts: this.bounds.map(() => 0), sum: 0 };
    this.#series.set(family, series);
    series.counts[this.bounds.findIndex((bound) => value <= bound)]++;
    series.sum += value;
  }

  samples(): Sample[] {
    return [...this.#series].flatMap(([family, { counts, sum }]) => {
      const labels = { ip_family: family };
      let total = 0;
      const buckets = this.bounds.map((bound, i) => ({
        metricName: `${this.name}_bucket`,
        labels: { ...labels, le: bound === Infinity ? "+Inf" : bound },
        value: total += counts[i],
      }));
      return [
        ...buckets,
        { metricName: `${this.name}_sum`, labels, value: sum },
        { metricName: `${this.name}_count`, labels, value: total },
      ];
    });
  }
}
