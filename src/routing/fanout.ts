import { BindingGroup, type Matcher } from './matcher.ts';
import type { Route } from './route.ts';

export class FanoutMatcher extends BindingGroup implements Matcher {
  match(): Route {
    return this.route;
  }
}
