/** What became of a query, as the label of `edgeproxy_dns_answers_total`. */
export const ANSWER_KINDS = [
  "records",
  "nodata",
  "nxdomain",
  "forwarded",
  "servfail",
  "refused",
  "malformed",
] as const;

export type AnswerKind = typeof ANSWER_KINDS[number];
