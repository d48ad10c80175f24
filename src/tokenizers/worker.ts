import { serve } from '../threads/serve.js';
import { convertTokenizer } from './convert.js';

export default serve(convertTokenizer);
