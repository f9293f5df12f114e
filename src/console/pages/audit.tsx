import type { VNode } from 'preact';
import type { AuditEntryJson, AuditJson } from '../../http/answers.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { bytes, count, moment, visible } from '../format.ts';
import { Switch } from '../parts/form.tsx';
import { Badge, Card, Loaded, Notice, Page } from '../parts/layout.tsx';
import { Search, SearchedTable } from '../parts/lists.tsx';
import { Name } from '../parts/names.tsx';
import { type Column, Quantity, Table } from '../parts/table.tsx';
import { hrefOf, queryOf, setOptions, useRoute } from '../route.ts';

const MOST_ENTRIES = 1000;

type Usage = AuditJson['categories'][number];

const CATEGORIES: Record<Usage['name'], string> = {
  administration: 'Administration',
  changes: 'Changes',
  temporary: 'Temporary',
  logins: 'Logins',
  'refused-logins': 'Refused logins',
  refusals: 'Refusals',
};

const TONES = { ok: undefined, started: undefined, refused: 'bad', failed: 'warn' } as const;

const COLUMNS: Column<AuditEntryJson>[] = [
  {
    title: 'Time',
    cell: ({ time }) => (
      <time dateTime={time} title={time}>
        {moment(Date.parse(time))}
      </time>
    ),
  },
  { title: 'User', cell: ({ user }) => (user === '' ? <span class="zero">none</span> : <Name of={user} />) },
  {
    title: 'From',
    cell: ({ address, door }) => [<Name of={address} />, ' ', <span class="note">{door}</span>],
  },
  { title: 'Action', cell: ({ action }) => action },
  {
    title: 'Subject',
    cell: ({ subject, detail }) => [
      <Name of={subject} />,
      <div class="note">
        <Name of={detail} />
      </div>,
    ],
  },
  { title: 'Outcome', cell: ({ outcome }) => <Badge tone={TONES[outcome]}>{outcome}</Badge> },
];

const USAGE_COLUMNS: Column<Usage>[] = [
  { title: 'Category', cell: ({ name }) => CATEGORIES[name] },
  { title: 'Entries', isNumber: true, cell: ({ entries }) => <Quantity of={entries} /> },
  {
    title: 'Size',
    isNumber: true,
    cell: (usage) => `${bytes(usage.bytes)} of ${bytes(usage.limitBytes)}`,
  },
  { title: 'Evicted', isNumber: true, cell: ({ evicted }) => <Quantity of={evicted} /> },
  { title: 'Lost', isNumber: true, cell: ({ lost }) => <Quantity of={lost} /> },
];

export function AuditPage(): VNode {
  const route = useRoute();
  const { vhost, options } = route;
  const { category, until, before } = options;
  const load = useGet<AuditJson>(
    `keyway/audit${queryOf({ vhost, category, until, before, limit: MOST_ENTRIES })}`,
    SLOW_MS,
  );
  const turnTo = (next?: AuditEntryJson): string =>
    hrefOf({ ...route, options: { ...options, until: next?.time, before: next?.id || undefined } });
  return (
    <Page
      title="Audit trail"
      note={`${count(MOST_ENTRIES)} entries at a time. The command keyway audit searches them all.`}
      actions={<Search label="Search these entries" />}
    >
      <Loaded load={load}>
        {({ entries, categories, missing }) => (
          <>
            {missing.map((cause) => (
              <Notice tone="warn">Incomplete: {visible(cause)}.</Notice>
            ))}
            <Switch
              label="Category"
              among={{ '': 'All', ...CATEGORIES }}
              value={category ?? ''}
              onChange={(chosen) => setOptions({ category: chosen || undefined })}
            />
            <section class="card flush" aria-label="Entries" aria-busy={!load.isCurrent}>
              <SearchedTable
                columns={COLUMNS}
                rows={entries.toReversed()}
                identify={(entry) => entry.id || entries.indexOf(entry)}
                textOf={(each) => [
                  each.user,
                  each.address,
                  each.action,
                  each.subject,
                  each.detail,
                  each.outcome,
                ]}
                empty="Nothing has been recorded."
              />
              {(until !== undefined || entries.length === MOST_ENTRIES) && (
                <footer class="pager">
                  {until !== undefined && <a href={turnTo()}>Newest entries</a>}
                  {entries.length === MOST_ENTRIES && (
                    <a href={turnTo(entries[0])}>The {count(MOST_ENTRIES)} before these</a>
                  )}
                </footer>
              )}
            </section>
            <Card title="Usage" note="A full category gives up its own oldest entries, and no others.">
              <Table columns={USAGE_COLUMNS} rows={categories} identify={({ name }) => name} empty="" />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}
