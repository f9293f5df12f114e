export const OMITTED_ROUTES = [];
export const OMITTED_FIELDS = [];
