// TanStack DB's side of live_queries.py. It reads the work on stdin, and prints its times.
import { text } from "node:stream/consumers";
import * as db from "@tanstack/db";

const work = JSON.parse(await text(process.stdin));

async function collection(initialData) {
  const options = db.localOnlyCollectionOptions({ getKey: (row) => row.id, initialData });
  const made = db.createCollection(options);
  await made.preload();
  return made;
}

async function measure(rows, edits) {
  const todos = await collection(rows);
  const users = await collection(work.users);
  if (work.query === "top-50") todos.createIndex((row) => row.score, { indexType: db.BTreeIndex });
  if (work.query === "join") {
    users.createIndex((row) => row.id, { indexType: db.BasicIndex });
    todos.createIndex((row) => row.user, { indexType: db.BasicIndex });
  }
  const query = {
    "top-50": (q) => q.from({ t: todos }).orderBy(({ t }) => t.score, "desc").limit(50),
    "group-by": (q) =>
      q
        .from({ t: todos })
        .groupBy(({ t }) => t.user)
        .select(({ t }) => ({ user: t.user, n: db.count(t.id), score: db.sum(t.score) })),
    join: (q) =>
      q
        .from({ t: todos })
        .innerJoin({ u: users }, ({ t, u }) => db.eq(t.user, u.id))
        .select(({ t, u }) => ({ id: t.id, score: t.score, name: u.name })),
  }[work.query];

  let start = performance.now();
  const live = db.createLiveQueryCollection(query);
  await live.preload();
  const size = live.toArray.length;
  const first = performance.now() - start;

  live.subscribeChanges((changes) => changes.length);
  for (const [number, [key, score]] of edits.entries()) {
    if (number === work.warmUp) start = performance.now();
    await todos.update(key, (draft) => void (draft.score = score)).isPersisted.promise;
  }
  const update = (performance.now() - start) / (edits.length - work.warmUp);
  return { first, update, outcome: [size, live.toArray.reduce((sum, row) => sum + row.score, 0)] };
}

await measure(work.rows.slice(0, 2000), []); // so that the first result is not timed cold
process.stdout.write(JSON.stringify(await measure(work.rows, work.edits)), () => process.exit(0));
