// Looks into a JSON Web Token without verifying it, to learn who should verify it.

/** The header is a JSON object, and so begins with `{"`. */
const JWT = /^eyJ[\w-]+\.[\w-]+\.[\w-]*$/;

export type Claims = Readonly<Record<string, unknown>>;

export function isJwt(text: string): boolean {
  return JWT.test(text);
}

/** Unverified. Empty if the text is not a token. */
export function readClaims(token: string): Claims {
  try {
    const claims: unknown = JSON.parse(Buffer.from(token.split('.', 2)[1], 'base64url').toString());
    return typeof claims === 'object' && claims !== null ? (claims as Claims) : {};
  } catch {
    return {};
  }
}
