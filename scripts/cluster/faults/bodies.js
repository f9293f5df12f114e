// A body is its message's id and its own size, repeated up to that size, so that any damage shows.

export function bodyOf(id, size = 100) {
  return Buffer.alloc(size, `${id} ${size} `);
}

/** A damaged body has an id that nobody sent. */
export function idIn(body) {
  const [id] = body.toString('latin1', 0, 100).split(' ');
  return body.equals(bodyOf(id, body.length)) ? id : `damaged:${id}`;
}
